"""The fraction of `predict` time that holds the GIL: python benches/gil.py [IMAGE_SIZE]

It is the CPU time outside `run_in_core`, plus that of `run_in_core` on files that it rejects
immediately. This is an upper bound, since NumPy also releases the GIL.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import scenerec_rs as sr
from PIL import Image
from scenerec_rs import _core
from scenerec_rs.datasets.synthetic import write_dataset
from scenerec_rs.encoders.base import Encode

FILE_COUNT = 2000


def measure_gil_fraction(call, paths):
    """Return the fraction of CPU time outside the core, and the seconds per image."""
    run_in_core, core_times = Encode.run_in_core, []

    def run_and_time(self, images, *arguments):
        start = time.thread_time()
        values = run_in_core(self, images, *arguments)
        core_times.append(time.thread_time() - start)
        return values

    with patch.object(Encode, "run_in_core", run_and_time):
        start = time.thread_time()
        call(paths)
        total = time.thread_time() - start
    return (total - sum(core_times)) / total, total / len(paths)


def measure_conversion_time(model, count):
    """Return the core's seconds per image for argument conversion and a failed file open."""
    job, paths = Encode(model.encoder_), [Path("")] * 32
    rows = sr.encode([Image.effect_noise((32, 32), 50)] * 32, model)
    start = time.thread_time()
    for _ in range(count // 32):
        job.run_in_core(paths, rows, _core.Workers(1))
    return (time.thread_time() - start) / count


def main(image_size):
    with tempfile.TemporaryDirectory() as directory:
        write_dataset(Path(directory) / "data")
        data = sr.load_dataset(Path(directory) / "data").train
        paths = [Path(directory) / f"{index}.jpg" for index in range(len(data.paths))]
        for source, path in zip(data.paths, paths, strict=True):
            Image.open(source).convert("RGB").resize((image_size, image_size)).save(
                path, quality=90
            )
        repeated_paths = [paths[index % len(paths)] for index in range(FILE_COUNT)]
        for encoder in (None, sr.BagOfWords(), sr.TinyImage()):
            model = sr.SceneClassifier(encoder, n_jobs=1).fit(paths, data.labels)
            gil_fraction, seconds = min(
                measure_gil_fraction(model.predict, repeated_paths) for _ in range(3)
            )
            gil_fraction += measure_conversion_time(model, FILE_COUNT) / seconds
            name = "default" if encoder is None else type(encoder).__name__
            print(f"{name:12} {1e3 * seconds:.3f} ms per image, {gil_fraction:.1%} under the GIL")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 256)
