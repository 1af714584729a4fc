"""Time and memory of `duplicates` on large collections with 10% duplicates of one image.

    python benches/many_copies.py DIRECTORY COUNT... [--frames]

Each distinct image is a mosaic of nine patches from the photos in DIRECTORY. With --frames, the
images are a fixed camera's frames instead: one photo with sensor noise and a moving object.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import edits
import numpy as np
import scenerec_rs as sr
from PIL import Image

_PATCH_SIZE = 22
_FRAME_SIZE, _OBJECT_SIZE, _NOISE_SIGMA = (320, 240), (32, 48), 3


def generate_images(photos, count, duplicate_fraction, rng):
    def sample_patch():
        top, left = rng.integers(photos.shape[1] - _PATCH_SIZE, size=2)
        return photos[rng.integers(len(photos)), top : top + _PATCH_SIZE, left : left + _PATCH_SIZE]

    duplicates = [
        photos[0, a:, b:] for a, b in rng.integers(20, size=(round(duplicate_fraction * count), 2))
    ]
    distinct_indices = range(count - len(duplicates))
    return duplicates + [
        np.block([[sample_patch() for _ in range(3)] for _ in range(3)]) for _ in distinct_indices
    ]


def write_frames(photo_paths, count, directory, rng):
    """Write JPEG frames of the first photo, with the last as the object. Return their paths."""
    background = edits.open_image(photo_paths[0]).resize(_FRAME_SIZE)
    moving_object = edits.open_image(photo_paths[-1]).resize(_OBJECT_SIZE)
    max_corner = np.subtract(_FRAME_SIZE, _OBJECT_SIZE)
    paths = [directory / f"{index:06}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        # A Lissajous curve, so that the object moves smoothly and its path does not repeat.
        corner = max_corner * (1 + np.sin(index / np.array([40, 40 * np.sqrt(2)]))) / 2
        frame = background.copy()
        frame.paste(moving_object, corner.astype(int).tolist())
        pixels = rng.normal(np.asarray(frame), _NOISE_SIGMA)
        Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def report_frames(photo_paths, counts):
    print("| frames | index, s | duplicates, s | compare_duplicates, s | largest group | peak MB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for count in counts:
        with tempfile.TemporaryDirectory() as directory:
            paths = write_frames(photo_paths, count, Path(directory), np.random.default_rng(0))
            index, index_seconds = measure_seconds(sr.ImageIndex().fit, paths)
            groups, group_seconds = measure_seconds(index.duplicates)
            _, compare_seconds = measure_seconds(index.compare_duplicates)
        times = f"{index_seconds:.1f} | {group_seconds:.1f} | {compare_seconds:.1f}"
        largest = max(map(len, groups), default=0)
        print(f"| {count:,} | {times} | {largest:,} | {get_peak_megabytes()} |", flush=True)


def report_mosaics(paths, counts, duplicate_fraction):
    photos = np.array([edits.open_image(path).convert("L").resize((96, 96)) for path in paths])
    print("| images | index, s | duplicates, s | largest group | others grouped | peak MB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for count in counts:
        images = generate_images(photos, count, duplicate_fraction, np.random.default_rng(0))
        index, index_seconds = measure_seconds(sr.ImageIndex().fit, images)
        del images
        groups, group_seconds = measure_seconds(index.duplicates)
        largest, *others = sorted(map(len, groups), reverse=True) or [0]
        times, peak = f"{index_seconds:.0f} | {group_seconds:.0f}", get_peak_megabytes()
        print(f"| {count:,} | {times} | {largest:,} | {sum(others)} | {peak} |", flush=True)


def main(options):
    paths = sr.load_dataset(options.directory).train.paths
    if options.frames:
        report_frames(paths, options.counts)
    else:
        report_mosaics(paths, options.counts, options.share)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--share", type=float, default=0.1, help="fraction of duplicates")
    parser.add_argument("--frames", action="store_true", help="use a fixed camera's frames")
    main(parser.parse_args())
