"""Time and memory as a collection grows: python benches/scaling.py DATA

DATA's images are repeated, as symbolic links, to make the large collections. Requires Linux, and
12 GB in the temporary directory.
"""

import contextlib
import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import scenerec_rs as sr


def write_collection(directory, data, count, class_count):
    """Link `count` images into `class_count` directories, splitting real classes as needed."""
    paths = data.train.paths + data.test.paths
    labels = [data.classes.index(label) for label in data.train.labels + data.test.labels]
    for index, source in zip(range(count), itertools.cycle(range(len(paths))), strict=False):
        class_indices = range(labels[source], class_count, len(data.classes))
        link = directory / str(class_indices[source % len(class_indices)]) / f"{index}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(paths[source]).resolve())
    return directory


def measure_command(title, *arguments):
    """Print the command's time, and its peak memory without file-backed pages."""
    command = [sys.executable, "-m", "scenerec_rs", *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with contextlib.suppress(OSError, TypeError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak = max(peak, int(re.search(r"RssAnon:\s*(\d+)", status)[1]))
            time.sleep(0.02)
    assert child.returncode == 0
    print(f"| {title} | {time.perf_counter() - start:.1f} | {peak / 1000:.0f} |", flush=True)


def main(root):
    data = sr.load_dataset(root)
    print("| command | seconds | peak MB |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as work_directory:
        model, features = Path(work_directory, "model.npz"), Path(work_directory, "features.npy")
        for count, class_count in [(15_000, 100), (15_000, 15), (1500, 100), (1500, 15)]:
            directory = write_collection(
                Path(work_directory, f"{count}-{class_count}"), data, count, class_count
            )
            title = f"`train`, {count:,} images in {class_count} classes"
            measure_command(title, "train", directory, "--test-fraction", 0, "-o", model)
        for count in (4500, 45_000):
            directory = write_collection(Path(work_directory, str(count)), data, count, 15)
            measure_command(
                f"`encode`, {count:,} images", "encode", model, directory, "-o", features
            )
            features.unlink()
            measure_command(f"`predict`, {count:,} images", "predict", model, directory)


if __name__ == "__main__":
    main(sys.argv[1])
