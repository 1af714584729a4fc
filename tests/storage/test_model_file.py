import dataclasses
import inspect
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays as array_strategy
from scenerec_rs.storage import archive, migrations, registry
from scenerec_rs.storage.byte_weights import pack_weights, round_to_bytes, unpack_weights
from sklearn.linear_model import LogisticRegression

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL_SAMPLE = {"samples_per_image": 50}
BAG_OF_WORDS = sr.BagOfWords(
    40, assignment="uncertainty", layout=2, search="kdtree", max_comparisons=9, **SMALL_SAMPLE
)
MODELS = [
    *(
        (encoder, classifier)
        for encoder in (
            sr.TinyImage(),
            BAG_OF_WORDS,
            sr.Vlad(4, whiten=True, **SMALL_SAMPLE),
            sr.FisherVector(4, **SMALL_SAMPLE),
        )
        for classifier in ("svm", "knn")
    ),
    *(
        (BAG_OF_WORDS, classifier)
        for kernel in ("chi2", "intersection")
        for classifier in (sr.Svm(kernel=kernel), sr.Knn(3, kernel))
    ),
]


def test_saved_models_predict_identically_in_a_new_process(data, root, tmp_path):
    for index, components in enumerate(MODELS):
        model = sr.SceneClassifier(*components, random_state=np.random.RandomState(0))
        model.fit(data.train.paths, data.train.labels).save(tmp_path / f"{index}.npz")
        np.save(tmp_path / f"{index}.npy", model.predict_proba(data.test.paths))
    code = """
        import sys, pathlib, numpy as np, scenerec_rs as sr
        images = sr.load_dataset(sys.argv[1]).test.paths
        for path in pathlib.Path(sys.argv[2]).glob("*.npz"):
            expected = np.load(path.with_suffix(".npy"))
            print(np.array_equal(sr.load(path).predict_proba(images), expected))
    """
    assert run_python(code, root, tmp_path).split() == ["True"] * len(MODELS)


@pytest.mark.parametrize("name", ["fisher", "vlad", "bow", "tiny"])
def test_version_1_files_match_recorded_predictions(name):
    model = sr.load(FIXTURES / f"v1_{name}.npz")
    expected = json.loads((FIXTURES / "v1_predictions.json").read_text())[name]
    images = sorted(FIXTURES.glob("*.png"))
    assert model.predict(images).tolist() == expected["labels"]
    np.testing.assert_allclose(model.predict_proba(images), expected["probabilities"], atol=2e-3)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([5, -1]),
        np.array([True, False]),
        np.array(["é", "=1"]),
        np.array(["x", "y"], object),
    ],
)
def test_save_preserves_label_dtype_and_file_name(data, tmp_path, labels):
    sr.SceneClassifier(sr.TinyImage()).fit(data.train.paths[:2], labels).save(tmp_path / "model")
    np.testing.assert_array_equal(
        sr.load(tmp_path / "model").predict(data.train.paths[:2]), labels, strict=True
    )


def test_a_new_setting_needs_only_a_migration(monkeypatch, photo):
    expected = sr.load(FIXTURES / "v1_tiny.npz").predict_proba(photo)

    @dataclasses.dataclass(eq=False, repr=False, kw_only=True)
    class TinyImage(sr.TinyImage):
        shape: str = "round"

    def migration(record):
        migrations._add_settings(record.header, {"TinyImage": {"shape": "square"}})

    monkeypatch.setitem(registry.REGISTERED_CLASSES, "TinyImage", TinyImage)
    monkeypatch.setitem(registry.PARAMETER_KEYS, "TinyImage", "size shape")
    monkeypatch.setattr(migrations, "_MIGRATIONS", [*migrations._MIGRATIONS, migration])
    model = sr.load(FIXTURES / "v1_tiny.npz")
    assert model.encoder_.shape == "square"
    np.testing.assert_array_equal(model.predict_proba(photo), expected)


def test_a_registered_class_can_be_saved_and_loaded(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "REGISTERED_CLASSES", dict(registry.REGISTERED_CLASSES))

    @registry.register("Counts")
    class Counts(list):
        def to_record(self):
            return migrations.Record({}, {"counts": np.array(self)})

        @classmethod
        def from_record(cls, record):
            return cls(record.arrays["counts"])

    archive.save(Counts([3, 4]), Counts, tmp_path / "counts.npz")
    assert sr.load(tmp_path / "counts.npz") == [3, 4]


def test_an_unregistered_classifier_is_rejected_before_writing(data, tmp_path):
    model = sr.SceneClassifier(sr.TinyImage(), LogisticRegression()).fit(
        data.train.paths, data.train.labels
    )
    with pytest.raises(ValueError, match=r"cannot store LogisticRegression.*joblib"):
        model.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


def rewrite_model_file(source, target, mutate):
    with np.load(source) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    mutate(header, arrays)
    np.savez(target, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return target


def test_header_contains_every_parameter_and_no_path(model_path, root):
    with np.load(model_path) as file:
        encoder = json.loads(file["header"].tobytes())["encoder"]
    assert encoder.keys() - {"type"} == sr.FisherVector().get_params().keys() - {"n_jobs"}
    assert (encoder["features"]["type"], encoder["color"]["type"]) == ("DenseSift", "LocalColor")
    assert root.name.encode() not in model_path.read_bytes()


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda header, _: header.update(version=99), "version 99 is newer.*upgrade"),
        (lambda header, _: header.update(version=0), "damaged"),
        (lambda header, _: header.update(format="other"), "not a scenerec model"),
        (lambda header, _: header["encoder"].update(type="eval"), "damaged"),
        (lambda header, _: header["encoder"].pop("max_size"), "damaged"),
        (lambda header, _: header["classes"].pop(), "damaged"),
        (lambda _, arrays: arrays.pop("classifier.coef_"), "damaged"),
        (lambda _, arrays: arrays.pop("encoder.0.odd"), "damaged"),
        (lambda _, arrays: arrays["encoder.0.centers"].fill(np.nan), "NaN"),
        (lambda _, arrays: arrays.update(fingerprints=np.array([print], object)), "numeric array"),
    ],
)
def test_corrupt_file_error_names_the_file_and_cause(model_path, tmp_path, mutate, message):
    with pytest.raises(ValueError, match=rf"bad\.npz: .*{message}"):
        sr.load(rewrite_model_file(model_path, tmp_path / "bad.npz", mutate))


def test_other_formats_and_truncated_files_are_rejected(model_path, data, tmp_path):
    np.savez(tmp_path / "other.npz", weights=np.ones(3))
    for path in (tmp_path / "other.npz", data.train.paths[0], tmp_path):
        with pytest.raises(ValueError, match=r"not a (scenerec )?model file"):
            sr.load(path)
    (tmp_path / "truncated.npz").write_bytes(model_path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"truncated\.npz: .*damaged"):
        sr.load(tmp_path / "truncated.npz")


def test_an_array_that_declares_a_huge_shape_is_not_allocated(model_path, tmp_path):
    rewrite_model_file(
        model_path, tmp_path / "bad.npz", lambda header, _: header["arrays"].append("x")
    )
    with (
        zipfile.ZipFile(tmp_path / "bad.npz", "a") as zip_file,
        zip_file.open("x.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
        )
    with pytest.raises(ValueError, match="declared size"):
        sr.load(tmp_path / "bad.npz")


def load_unless_rejected(path):
    """The model, or None if `load` raises a `ValueError` that names the file."""
    try:
        return sr.load(path)
    except ValueError as error:
        if not str(error).startswith(f"{path}: "):
            raise
        return None


@given(position=st.floats(0, 1, exclude_max=True), byte=st.integers(1, 255))
def test_a_changed_byte_is_rejected_or_has_no_effect(model, model_path, photo, position, byte):
    content = bytearray(model_path.read_bytes())
    # Squaring biases the position towards the ZIP central directory, at the end.
    content[-1 - int(position**2 * len(content))] ^= byte
    path = model_path.with_name("flipped.npz")
    path.write_bytes(content)
    if (loaded := load_unless_rejected(path)) is not None:
        np.testing.assert_array_equal(loaded.predict_proba(photo), model.predict_proba(photo))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    st.lists,
    max_leaves=4,
)


@given(choices=st.data(), value=JSON_VALUES, name=st.sampled_from(["fisher", "bow", "tiny"]))
def test_mutated_setting_or_array_is_rejected_or_valid(model_path, photo, choices, value, name):
    def mutate(header, arrays):
        components = [
            header,
            header["encoder"],
            header["classifier"],
            header["encoder"].get("features"),
            arrays,
        ]
        section = choices.draw(st.sampled_from([section for section in components if section]))
        key = choices.draw(st.sampled_from(sorted(section)))
        transforms = st.sampled_from(
            [np.ravel, np.transpose, np.negative, np.float64, lambda a: np.atleast_1d(a)[1:]]
        )
        section[key] = choices.draw(transforms)(section[key] * 1) if section is arrays else value

    path = rewrite_model_file(
        FIXTURES / f"v1_{name}.npz", model_path.with_name("mutated.npz"), mutate
    )
    if (loaded := load_unless_rejected(path)) is None:
        return
    try:
        probabilities = loaded.predict_proba(photo)
    except sr.ImageError:
        # A valid `min_size` or `max_size` can exclude this image.
        return
    assert probabilities.shape == (1, len(loaded.classes_))
    assert (probabilities >= 0).all()
    loaded.save(path)
    np.testing.assert_array_equal(sr.load(path).predict_proba(photo), probabilities)


def test_save_keeps_the_model_parameters(data, tmp_path):
    parameters = {"glance": False, "augment": False, "random_state": 3}
    model = sr.SceneClassifier(sr.FisherVector(4, **SMALL_SAMPLE), **parameters)
    model.fit(data.train.paths, data.train.labels).save(tmp_path / "model.npz")
    loaded = sr.load(tmp_path / "model.npz")
    assert {name: getattr(loaded, name) for name in parameters} == parameters
    np.testing.assert_array_equal(
        loaded.predict_proba(data.test.paths), model.predict_proba(data.test.paths)
    )


@pytest.mark.parametrize("key", registry.PARAMETER_KEYS)
def test_every_parameter_has_a_file_key(key):
    parameters = inspect.signature(registry.get_registered_class(key)).parameters.keys() - {
        "n_jobs"
    }
    assert set(registry.PARAMETER_KEYS[key].split()) == parameters


@given(array_strategy(np.float32, (3, 40), elements=st.floats(-1e6, 1e6, width=32)))
def test_rounded_weights_are_stored_as_bytes_without_loss(weights):
    rounded = round_to_bytes(weights.copy())
    bound = np.abs(weights).max(axis=1, keepdims=True) / 127
    assert (np.abs(rounded - weights) <= np.maximum(bound, 1e-30)).all()
    packed = pack_weights({"coef": rounded})
    assert packed["coef"].dtype == np.int8
    np.testing.assert_array_equal(unpack_weights(packed)["coef"], rounded, strict=True)
