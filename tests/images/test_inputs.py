"""The supported containers of images and labels."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scenerec_rs as sr
from PIL import Image
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

SMALL_ENCODER = sr.BagOfWords(20, samples_per_image=50)


def yield_reused_array(paths):
    buffer = np.empty((144, 192, 3), np.uint8)
    for path in paths:
        buffer[:] = Image.open(path)
        yield buffer


def yield_reused_pil_image(paths):
    image = Image.new("RGB", (192, 144))
    for path in paths:
        image.paste(Image.open(path))
        yield image


def yield_closed_files(paths):
    for path in paths:
        with open(path, "rb") as file:
            yield file


def yield_reused_bytes(paths):
    buffer = bytearray()
    for path in paths:
        buffer[:] = Path(path).read_bytes()
        yield buffer


class Loader:
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __iter__(self):
        return yield_reused_array(self.paths)


@pytest.mark.parametrize(
    "source",
    [yield_reused_array, yield_reused_pil_image, yield_closed_files, yield_reused_bytes, Loader],
)
def test_a_source_may_reuse_what_it_yields(data, model, source):
    train, test = data.train, data.test
    np.testing.assert_array_equal(
        sr.encode(source(test.paths), model), sr.encode(test.paths, model)
    )
    refitted = clone(model).fit(source(train.paths), train.labels)
    np.testing.assert_array_equal(refitted.classifier_.coef_, model.classifier_.coef_)
    result = sr.evaluate(model, source(test.paths), test.labels)
    assert result.accuracy == model.score(test.paths, test.labels)
    np.testing.assert_array_equal(
        clone(SMALL_ENCODER).fit_transform(source(train.paths)),
        clone(SMALL_ENCODER).fit_transform(train.paths),
    )


def test_a_generator_of_pil_images_obeys_on_error(data, model, tmp_path):
    (tmp_path / "truncated.jpg").write_bytes(Path(data.test.paths[0]).read_bytes()[:2000])
    paths, errors = [data.test.paths[0], tmp_path / "truncated.jpg"], []
    features = sr.encode(map(Image.open, paths), model, on_error=errors.append)
    assert features.any(axis=1).tolist() == [True, False]
    assert [(Path(error.source).name, error.index) for error in errors] == [("truncated.jpg", 1)]


def test_a_file_may_be_passed_as_bytes(data, model):
    content = Path(data.test.paths[0]).read_bytes()
    np.testing.assert_array_equal(sr.encode(content, model), sr.encode(io.BytesIO(content), model))


def test_a_skipped_image_has_no_scores(data):
    model = sr.SceneClassifier(SMALL_ENCODER, on_error=lambda error: None)
    scores = model.fit(data.train.paths, data.train.labels).decision_function(
        ["missing.jpg", data.test.paths[0]]
    )
    assert scores.any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("encoder", [SMALL_ENCODER, sr.TinyImage()])
def test_no_valid_images_error_names_a_file_and_cause(data, encoder):
    model, missing = sr.SceneClassifier(encoder, on_error=lambda error: None), ["a.jpg", "b.jpg"]
    with pytest.raises(ValueError, match=r"2 images failed, such as a\.jpg: No such file"):
        model.fit(missing, [0, 1])
    with pytest.raises(ValueError, match=r"class 1: 1 image failed, such as b\.jpg: No such file"):
        model.fit([data.train.paths[0], "b.jpg"], [0, 1])
    with pytest.raises(ValueError, match=r"test images.*a\.jpg: No such file"):
        sr.evaluate(model.fit(data.train.paths[:2], [0, 1]), missing, [0, 1])


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([3, 7] * 2, dtype="Int64"),
        pd.Series([True, False] * 2, dtype="boolean"),
        pd.Series(["a", "b"] * 2, dtype="string"),
        pd.Series([3, 7] * 2, dtype="category"),
        np.array(["a", "b"] * 2, np.dtypes.StringDType()),
        np.array([3, 7] * 2, object),
    ],
)
def test_predictions_preserve_the_label_type(data, labels):
    paths = np.array(data.train.paths[:4], np.dtypes.StringDType())
    model, features = sr.SceneClassifier(sr.TinyImage(), sr.Knn(1)), np.eye(4)
    for fitted, X in ((model, paths), (sr.Svm(), features), (sr.Knn(1), features)):
        assert repr(fitted.fit(X, labels).predict(X).tolist()) == repr(labels.tolist())
    assert model.score(paths, labels) == 1


@pytest.mark.parametrize("dtype", ["Int64", "string", object])
def test_missing_label_error_names_its_index(data, dtype):
    with pytest.raises(ValueError, match="label 1 is missing"):
        sr.SceneClassifier().fit(data.train.paths[:3], pd.Series([1, pd.NA, 2], dtype=dtype))


def test_a_pipeline_takes_an_output_type_and_fit_parameters(data):
    pipeline, errors = (
        make_pipeline(clone(SMALL_ENCODER), sr.Svm()).set_output(transform="pandas"),
        [],
    )
    paths, labels = [*data.train.paths, "missing.jpg"], [*data.train.labels, "road"]
    pipeline.fit(paths, labels, bagofwords__on_error=errors.append)
    assert len(errors) == 1
    assert pipeline[:1].transform(data.test.paths).columns[-1] == "bagofwords19"
    assert pipeline.score(data.test.paths, data.test.labels) > 0.6


def test_a_frozen_encoder_is_not_refitted(data, tmp_path):
    encoder = clone(SMALL_ENCODER).fit(data.test.paths)
    model = sr.SceneClassifier(FrozenEstimator(encoder), random_state=5)
    clone(model).fit(data.train.paths, data.train.labels).save(tmp_path / "model.npz")
    for wrapper in (sr.load(tmp_path / "model.npz"), FrozenEstimator(encoder)):
        np.testing.assert_array_equal(
            sr.encode(data.test.paths, wrapper), encoder.transform(data.test.paths)
        )
