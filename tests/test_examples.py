"""Run the scripts in examples/ on small synthetic datasets."""

import csv
import functools
import json
import re
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
import scenerec_rs as sr
from sklearn.model_selection import GroupKFold, cross_val_score

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(script_name, *arguments):
        monkeypatch.setattr(sys, "argv", [script_name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script_name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def fit_calls(monkeypatch):
    """The (images, groups) arguments of every SceneClassifier.fit call."""
    calls, original_fit = [], sr.SceneClassifier.fit

    @functools.wraps(original_fit)  # Metadata routing reads the signature.
    def record_fit(self, X, y, groups=None):
        calls.append((X, groups))
        return original_fit(self, X, y, groups)

    monkeypatch.setattr(sr.SceneClassifier, "fit", record_fit)
    return calls


@pytest.fixture
def post_image(model_path):
    server_class = runpy.run_path(str(EXAMPLES / "serve_model.py"))["PredictionServer"]

    def post(body, headers=()):
        with closing(HTTPConnection(*server.server_address, timeout=60)) as connection:
            connection.request("POST", "/", body, dict(headers))
            response = connection.getresponse()
            return response.status, json.load(response)

    with server_class(model_path, port=0) as server:
        assert server.server_address[0] == "127.0.0.1"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield post
        server.shutdown()
        thread.join()


def test_classic_features_prints_an_accuracy_per_method(run_example, root):
    output = run_example("classic_features.py", root, "--words", 20)
    accuracies = [float(line.split()[-1]) for line in output.splitlines()[1:]]
    assert len(accuracies) == 4
    assert min(accuracies) > 0.2  # chance level for five classes
    assert accuracies[-1] > 0.8


def test_grouped_cross_validation_routes_groups_to_fit(run_example, fit_calls, data, tmp_path):
    group_by_path = {Path(path): str(index // 2) for index, path in enumerate(data.train.paths)}
    rows = zip(group_by_path, data.train.labels, group_by_path.values(), strict=True)
    with (tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group"), *rows])

    output = run_example("grouped_cross_validation.py", tmp_path / "table.csv", "--folds", 2)

    assert float(re.search(r"accuracy: (\S+)", output)[1]) > 0.5
    assert len(fit_calls) == 2
    for paths, groups in fit_calls:
        assert list(groups) == [group_by_path[path] for path in paths]
    assert set(fit_calls[0][1]).isdisjoint(fit_calls[1][1])


def test_groups_do_not_reach_fit_without_metadata_routing(fit_calls, data):
    model = sr.SceneClassifier(sr.TinyImage(), "knn", augment=False)
    groups = [index % 2 for index in range(len(data.train))]
    cross_val_score(model, data.train.paths, data.train.labels, groups=groups, cv=GroupKFold(2))
    assert [groups for _, groups in fit_calls] == [None, None]


def test_server_matches_predict_under_concurrent_requests(post_image, model, data):
    paths = data.test.paths[::5]
    with ThreadPoolExecutor(3) as executor:
        responses = list(executor.map(post_image, [Path(path).read_bytes() for path in paths]))
    assert {status for status, _ in responses} == {200}
    assert [body["label"] for _, body in responses] == list(model.predict(paths))
    assert [body["familiarity"] for _, body in responses] == list(model.familiarity(paths))


@pytest.mark.parametrize(
    ("body", "headers"), [(b"not an image", {}), (b"", {}), (b"", {"Content-Length": str(2**30)})]
)
def test_server_rejects_an_invalid_body(post_image, body, headers):
    status, response = post_image(body, headers)
    assert status == 400
    assert response["error"]
