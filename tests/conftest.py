import os
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from hypothesis import settings
from scenerec_rs.cli import main
from scenerec_rs.datasets.synthetic import draw_scene, write_dataset

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SCENEREC_EXAMPLES", "60")),
)
settings.load_profile("seeded")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def scenerec(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        try:
            exit_status = main(list(map(str, arguments)))
        except SystemExit as error:
            exit_status = error.code
        output = capsys.readouterr()
        assert exit_status == status, output.err
        return output

    return run


@pytest.fixture(scope="session")
def photo():
    """An RGB array of shape (144, 192, 3)."""
    return np.asarray(draw_scene("forest", np.random.default_rng(1)))


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    write_dataset(directory, per_class=6)
    return directory


@pytest.fixture(scope="session")
def data(root):
    return sr.load_dataset(root)


@pytest.fixture(scope="session")
def model(data):
    encoder = sr.FisherVector(8, samples_per_image=200)
    return sr.SceneClassifier(encoder).fit(data.train.paths, data.train.labels)


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def real_data():
    if "SCENEREC_DATA" not in os.environ:
        pytest.skip("SCENEREC_DATA does not name a directory with scene15/ and sun8/")
    return Path(os.environ["SCENEREC_DATA"]).resolve()
