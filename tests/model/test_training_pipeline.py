"""Decode counts, caching and built-in vocabularies in the training pipeline."""

import os
import pickle
import shutil
from collections import Counter
from pathlib import Path

import dask.array
import numpy as np
import pytest
import scenerec_rs as sr
from PIL import Image
from scenerec_rs.classifiers.quantized_rows import QuantizedRows
from scenerec_rs.datasets.synthetic import CLASSES, draw_scene
from scenerec_rs.encoders.builtin import load_builtin_vocabularies
from scenerec_rs.engine.loop import Runner
from scenerec_rs.images import rasters, reading
from scenerec_rs.model.selection import make_probe_encoder
from scenerec_rs.model.training import TrainingPipeline
from scenerec_rs.search.signatures import make_signature_encoder
from threadpoolctl import threadpool_info


@pytest.fixture(scope="module")
def png_root(tmp_path_factory):
    """PNG files are opened in Python, where the opens can be counted."""
    root, random = tmp_path_factory.mktemp("png"), np.random.default_rng(0)
    for label in CLASSES[:3]:
        (root / label).mkdir()
        for index in range(8):
            draw_scene(label, random).save(root / label / f"{index}.png")
    return root


@pytest.fixture
def open_counts(monkeypatch):
    counts, open_file = Counter(), reading.open_file

    def open_and_count(path):
        counts[os.fspath(path)] += 1
        return open_file(path)

    for module in (reading, rasters):
        monkeypatch.setattr(module, "open_file", open_and_count)
    return counts


@pytest.mark.parametrize(("flags", "max_count"), [([], 1), (["--report", "r.html"], 2)])
def test_run_decodes_each_file_once_and_again_for_thumbnails(
    scenerec, png_root, open_counts, flags, max_count
):
    scenerec("run", png_root, *flags)
    assert (len(open_counts), max(open_counts.values())) == (24, max_count)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_collection_larger_than_the_cache_is_read_at_most_twice(
    tmp_path, open_counts, random, dtype
):
    paths, labels = [tmp_path / f"{index}.png" for index in range(700)], np.arange(700) % 2
    for path, label in zip(paths, labels, strict=True):
        Image.fromarray(random.integers(100 + 150 * label, size=(24, 24), dtype=dtype)).save(path)
    cache_bytes = 560 * 24 * 24 * (1 if dtype == np.uint8 else 4)
    with TrainingPipeline(
        paths, labels, labels * 9 + np.arange(700) % 9, Runner(), False, cache_bytes
    ) as pipeline:
        model = sr.SceneClassifier(sr.FisherVector(4)).fit_pipeline(pipeline)
    assert set(open_counts.values()) == {1, 2}
    assert model.score(paths, labels) > 0.95


def test_a_file_changed_after_load_dataset_is_read_again(png_root, tmp_path):
    train = sr.load_dataset(shutil.copytree(png_root, tmp_path / "images")).train
    shutil.copy(train.paths[-1], train.paths[0])
    fingerprints = sr.SceneClassifier().fit(train.paths, train.labels).fingerprints_
    assert fingerprints[0] == fingerprints[-1] != fingerprints[1]
    assert type(pickle.loads(pickle.dumps(train.paths))) is list


def test_the_model_does_not_depend_on_the_thread_count(data):
    one_thread, three_threads = (
        sr.SceneClassifier(n_jobs=count).fit(data.train.paths, data.train.labels)
        for count in (1, 3)
    )
    np.testing.assert_array_equal(one_thread.classifier_.coef_, three_threads.classifier_.coef_)
    np.testing.assert_array_equal(
        one_thread.predict_proba(data.test.paths), three_threads.predict_proba(data.test.paths)
    )


def test_training_limits_blas_threads(data):
    class RecordingSvm(sr.Svm):
        def train_on_array(self, *arguments):
            libraries = (library for library in threadpool_info() if library["user_api"] == "blas")
            self.blas_threads_ = {library["num_threads"] for library in libraries}
            super().train_on_array(*arguments)

    assert RecordingSvm(n_jobs=1).fit(np.eye(4), [0, 0, 1, 1]).blas_threads_ == {1}


def test_a_cascade_may_have_any_number_of_stages(data):
    extra = [
        sr.Channel(sr.DenseSift(8, size), 8, stage=stage)
        for stage, size in [(0, 3), (2, 5), (3, 6), (7, 7)]
    ]
    model = sr.SceneClassifier(sr.FisherVector(8, extra=extra)).fit(
        data.train.paths, data.train.labels
    )
    assert [(stage.first, stage.end) for stage in model.stages_] == [(2, 3), (0, 3), (0, 4), (0, 5)]
    assert model.score(data.test.paths, data.test.labels) > 0.7


def test_a_lazy_stack_is_read_in_batches(data, model):
    stack = np.stack([np.asarray(Image.open(path)) for path in data.train.paths])
    read_counts = []

    class Stack:
        shape = (600, *stack.shape[1:])

        def __array__(self):
            raise AssertionError("the whole stack was loaded")

        def __getitem__(self, key):
            indices = np.arange(600)[key]
            read_counts.append(np.size(indices))
            return stack[indices % 30]

    np.testing.assert_array_equal(model.predict(Stack()), np.tile(model.predict(stack), 20))
    assert (sum(read_counts), max(read_counts)) == (600, 202)
    lazy, eager = (
        sr.SceneClassifier().fit(images, data.train.labels).predict_proba(images)
        for images in (dask.array.from_array(stack, (7, -1, -1, -1)), stack)
    )
    np.testing.assert_array_equal(lazy, eager)


@pytest.mark.parametrize("on_disk", [False, True])
def test_quantized_rows_match_their_dequantized_values(random, on_disk):
    features = (random.normal(size=(40, 700)) + random.normal(0, 9, 700)).astype(np.float32)
    rows = QuantizedRows(40, features, [slice(0, 130), slice(130, 700)], on_disk, 2)
    rows[np.arange(40)[::-1]] = features[::-1].copy()
    values = rows[np.arange(40)]
    assert np.std(values - features) < 0.16
    view, expected = rows.select(np.arange(5, 30), range(1, 2)), (values - rows.mean)[5:30, 130:]
    np.testing.assert_allclose(view.compute_gram(), expected @ expected.T, atol=2e-3)
    weights = random.normal(size=(3, 25)).astype(np.float32)
    np.testing.assert_allclose(view.combine_rows(weights), weights @ expected, atol=1e-3)
    rows.close()


@pytest.mark.parametrize(
    "encoder",
    [
        sr.FisherVector(turns=True),
        sr.FisherVector(turns=False),
        sr.FisherVector(xy=False),
        make_probe_encoder(True),
        make_signature_encoder(0, 1, True),
    ],
)
def test_the_defaults_have_builtin_vocabularies(encoder):
    assert set(encoder.get_vocabulary_keys()) <= load_builtin_vocabularies().keys()


def test_encode_has_a_default_encoder(data):
    train, test = sr.encode(data.train.paths), sr.encode(data.test.paths)
    np.testing.assert_array_equal(sr.encode(data.test.paths[7], n_jobs=1), test[7:8])
    assert sr.Svm().fit(train, data.train.labels).score(test, data.test.labels) > 0.85


def test_encode_errors_name_the_expected_argument(root, data, model_path):
    with pytest.raises(ValueError, match=r"is a directory; pass its image files.*load_dataset"):
        sr.encode(root)
    with pytest.raises(ValueError, match=r"pass the model itself: load\("):
        sr.encode(data.test.paths, Path(model_path))
    for unfitted in (sr.FisherVector(), sr.SceneClassifier()):
        with pytest.raises(ValueError, match=r"not fitted; pass the result of its fit\(\), or no"):
            sr.encode(data.test.paths, unfitted)
