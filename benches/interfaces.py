"""Every command and function that takes images, by input type: python benches/interfaces.py DATA

The inputs are mosaics of DATA's images. A cell has the milliseconds per input image, and its ratio
to Pillow's single-threaded decoding of that format. Each call runs once, on all cores, in a warm
process. bench_grid.py times start-up, `sweep`, and the functions that take descriptors.
"""

import argparse
import io
import tempfile
import time
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import scenerec_rs as sr
from dataset_names import subsample
from edits import open_image
from markdown_table import print_header, print_row
from PIL import Image
from scenerec_rs import cli

# (width, height): the number of images, in two classes.
IMAGE_COUNTS = {(256, 256): 48, (3000, 2000): 6}
SAVE_OPTIONS = {
    "JPEG": {"quality": 90},
    "PNG": {"compress_level": 1},
    "TIFF": {"compression": "tiff_lzw"},
}
COMMANDS = [
    "run {directory}",
    "train {directory} -o trained.npz",
    "evaluate {model} {directory} --report report.html",
    "predict {model} {directory}",
    "encode {model} {directory} -o features.npy",
    "words {model} {directory} -o words.png",
    "index {directory} -o index.npz",
    "search {index} {directory}",
    "duplicates {directory}",
    "explain {model} {image} -o heat.png",
    "map {model} {image} -o map.tif --window 256",
]


def draw_mosaic(paths, size, random):
    mosaic = Image.new("RGB", size)
    for top in range(0, size[1], 256):
        for left in range(0, size[0], 256):
            tile = open_image(random.choice(paths)).convert("RGB").resize((256, 256))
            mosaic.paste(tile, (left, top))
    return mosaic


def write_inputs(train, size, count, directory):
    """Return the images by input type, and their labels."""
    random, labels = np.random.default_rng(0), np.resize(np.unique(train.labels)[:2], count)
    images = [
        draw_mosaic(train.where(np.equal(train.labels, label)).paths, size, random)
        for label in labels
    ]
    inputs = {name: [] for name in SAVE_OPTIONS}
    for name, options in SAVE_OPTIONS.items():
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            path = directory / name / label / f"{index}.{name.lower()}"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path, **options)
            inputs[name].append(path)
    return inputs | {"PIL": images, "array": list(map(np.asarray, images))}, labels


def run_command(template, files, paths):
    fields = files | {"directory": paths[0].parent.parent, "image": paths[0]}
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        status = cli.main([word.format(**fields) for word in template.split()])
    if status:
        raise RuntimeError(f"`{template}` exited with status {status}: {errors.getvalue()}")


def list_calls(model, index, files, labels):
    """Yield (name, a function of a list of images, whether it takes only the first image)."""
    for name, call in {
        "SceneClassifier.fit": lambda images: sr.SceneClassifier().fit(images, labels),
        "predict": model.predict,
        "predict_proba": model.predict_proba,
        "evaluate": lambda images: sr.evaluate(model, images, labels),
        "encode": sr.encode,
        "encode(model)": lambda images: sr.encode(images, model),
        "TinyImage.transform": sr.TinyImage().transform,
        "word_patches": partial(sr.word_patches, model),
        "ImageIndex.fit": sr.ImageIndex().fit,
        "ImageIndex.search": index.search,
        "compare_duplicates": lambda images: sr.ImageIndex().fit(images).compare_duplicates(),
    }.items():
        yield name, call, False
    for name, call in {
        "read_image": sr.read_image,
        "dense_sift": sr.dense_sift,
        "heat_map": partial(sr.heat_map, model),
        "classify_raster": lambda image: sr.classify_raster(model, image, "map.tif", 256),
    }.items():
        yield name, lambda images, call=call: call(images[0]), True
    for template in COMMANDS:
        name = f"scenerec {template.split()[0]}"
        yield name, partial(run_command, template, files), "{image}" in template


def measure_milliseconds(call, images):
    """Return the time per image. A new working directory keeps outputs from being reused."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        start = time.perf_counter()
        call(images)
        return 1e3 * (time.perf_counter() - start) / len(images)


def decode_files(paths):
    for path in paths:
        with Image.open(path) as image:
            image.load()


def report_size(calls, inputs, warm_up_paths):
    decode_times = {name: measure_milliseconds(decode_files, inputs[name]) for name in SAVE_OPTIONS}
    print_row("decoding only", *(f"{value:.1f}" for value in decode_times.values()), "", "")
    for name, call, takes_one_image in calls:
        if warm_up_paths:
            measure_milliseconds(call, warm_up_paths)
        cells = dict.fromkeys(inputs, "")
        for input_type in SAVE_OPTIONS if name.startswith("scenerec") else inputs:
            value = measure_milliseconds(call, inputs[input_type][: 1 if takes_one_image else None])
            ratio = (
                f" ({value / decode_times[input_type]:.1f}x)" if input_type in SAVE_OPTIONS else ""
            )
            cells[input_type] = f"{value:.1f}{ratio}"
        print_row(f"`{name}`", *cells.values())


def main(options):
    # Mosaics differ from the training images in size, and the model may be slow for maps.
    warnings.simplefilter("ignore", sr.DataWarning)
    train = subsample(sr.load_dataset(options.data, group_copies=False).train, 120)
    model = sr.SceneClassifier().fit(train.paths, train.labels)
    index = sr.ImageIndex().fit(train.paths)
    with tempfile.TemporaryDirectory() as directory:
        files = {name: Path(directory, f"{name}.npz") for name in ("model", "index")}
        model.save(files["model"])
        index.save(files["index"])
        for number, (size, count) in enumerate(IMAGE_COUNTS.items()):
            inputs, labels = write_inputs(train, size, count, Path(directory, str(number)))
            print_header(f"{count} images of {size[0]}x{size[1]} pixels", "call", *inputs)
            calls = [
                call for call in list_calls(model, index, files, labels) if options.only in call[0]
            ]
            report_size(calls, inputs, None if number else inputs["JPEG"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset directory")
    parser.add_argument("--only", default="", help="a substring of the names of the calls to time")
    main(parser.parse_args())
