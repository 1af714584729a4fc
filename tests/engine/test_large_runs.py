"""Feature files and resuming interrupted runs."""

import os
import shutil
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from PIL import Image
from scenerec_rs.engine.jobs import Job
from sklearn.base import clone


@pytest.fixture
def paths(data, tmp_path):
    return [
        shutil.copy(path, tmp_path / f"{index}.jpg") for index, path in enumerate(data.test.paths)
    ]


@pytest.fixture
def encoded_indices(monkeypatch):
    """The indices of the images that are encoded rather than reused."""
    indices, original = [], Job.run_chunk

    def record_chunk(job, chunk, *args, **options):
        indices.extend(chunk.indices)
        return original(job, chunk, *args, **options)

    monkeypatch.setattr(Job, "run_chunk", record_chunk)
    return indices


def run_interrupted_encode(paths, encoder, out):
    def images():
        yield from paths[:25]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sr.encode(images(), encoder, out=out, n_jobs=1)
    assert not out.exists()


@pytest.mark.parametrize("count", [0, 1, 30])
def test_an_iterator_is_encoded_to_a_file(paths, model, tmp_path, count):
    features = sr.encode(iter(paths[:count]), model, out=tmp_path / "f.npy")
    np.testing.assert_array_equal(features, sr.encode(paths[:count], model))
    assert [path.name for path in tmp_path.glob("f*")] == ["f.npy"]


@pytest.mark.parametrize("method", ["encode", "predict"])
def test_memory_does_not_grow_with_the_images(photo, model, tmp_path, method):
    def measure_peak_memory(count):
        tracemalloc.start()
        images = repeat(photo[:32, :32], count)
        if method == "encode":
            sr.encode(images, model, out=tmp_path / "f.npy", n_jobs=2)
        else:
            model.predict(images)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    measure_peak_memory(10)
    assert (
        measure_peak_memory(2000)
        < measure_peak_memory(200) + 100 * 4 * model.classifier_.n_features_in_
    )


def test_a_resumed_run_encodes_only_the_remaining_images(paths, model, tmp_path, encoded_indices):
    expected = sr.encode(paths, model)
    run_interrupted_encode(paths, model, tmp_path / "f.npy")
    with pytest.raises(ValueError, match="pickle"):
        np.load(tmp_path / "f.npy.partial")
    encoded_indices.clear()
    np.testing.assert_array_equal(sr.encode(paths, model, out=tmp_path / "f.npy"), expected)
    assert sorted(encoded_indices) == list(range(24, 30))


@pytest.mark.parametrize(
    "change", ["image", "order", "fewer", "model", "setting", "torn rows", "lost rows"]
)
def test_stale_rows_are_never_reused(paths, tmp_path, change):
    encoder, out = sr.BagOfWords(10, samples_per_image=20).fit(paths), tmp_path / "f.npy"
    run_interrupted_encode(paths, encoder, out)
    if change == "image":
        before = os.stat(paths[2])
        shutil.copy(paths[20], paths[2])
        os.utime(paths[2], ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change in ("order", "fewer"):
        paths = paths[::-1] if change == "order" else paths[:11]
    elif change == "model":
        encoder = clone(encoder).fit(paths[::2])
    elif change == "setting":
        encoder.set_params(norm="l1")
    else:
        with open(f"{out}.partial", "r+b") as file:
            file.seek(200)
            file.write(b"\1" * 50) if change == "torn rows" else file.truncate(501)
    np.testing.assert_array_equal(sr.encode(paths, encoder, out=out), sr.encode(paths, encoder))


def test_a_resumed_run_still_reports_earlier_bad_files(paths, model, tmp_path):
    paths[1].write_bytes(b"")

    def raise_on_last_image(error):
        if error.index == 30:
            raise error

    with pytest.raises(sr.ImageError):
        sr.encode(
            [*paths, "missing.jpg"], model, out=tmp_path / "f.npy", on_error=raise_on_last_image
        )
    errors = []
    sr.encode(paths, model, out=tmp_path / "f.npy", on_error=errors.append)
    assert [error.index for error in errors] == [1]


def test_insufficient_disk_space_is_reported_before_starting(data, model, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 1000))
    monkeypatch.setattr("scenerec_rs.classifiers.svm.MEMORY_BUDGET", 0)
    with pytest.raises(OSError, match="MB are free"):
        sr.encode(["missing.jpg"] * 30, model, out=tmp_path / "f.npy")
    with pytest.raises(OSError, match="TMPDIR"):
        clone(model).fit(data.train.paths, data.train.labels)
    assert not list(tmp_path.iterdir())


def test_on_error_covers_open_images_and_files_with_an_executor(data, model, tmp_path):
    path, truncated_path, errors = data.test.paths[0], tmp_path / "truncated.jpg", []
    truncated_path.write_bytes(Path(path).read_bytes()[:900])
    with open(path, "rb") as closed_file:
        pass
    with (
        open(path, "rb") as file,
        open(truncated_path, "rb") as truncated_file,
        Image.open(path) as image,
        Image.open(truncated_path) as truncated_image,
        ProcessPoolExecutor(1) as executor,
    ):
        images = [file, truncated_file, image, truncated_image, closed_file]
        actual = sr.encode(images, model, on_error=errors.append, executor=executor)
        np.testing.assert_array_equal(actual[[0, 2]], sr.encode([file, image], model))
    sources = [(error.index, error.source) for error in errors]
    assert sources == [(1, str(truncated_path)), (3, str(truncated_path)), (4, path)]
