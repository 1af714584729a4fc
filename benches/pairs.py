"""Synthetic two-class datasets whose classes differ in one property."""

import edits
import numpy as np
from dataset_names import subsample
from PIL import ImageDraw, ImageOps
from scenerec_rs.datasets import Split
from scenerec_rs.datasets.synthetic import CLASSES, draw_scene

# Images per split, divided equally between the two classes.
IMAGE_COUNT = 200
_LETTER_F_POINTS = np.array(
    [(-0.3, 0.5), (-0.3, -0.5), (0.35, -0.5), (-0.3, -0.5), (-0.3, 0), (0.2, 0)]
)


def load_photos(trial, classes=None):
    """Yield the training images, then the test images, of `classes` in a real dataset."""
    for split in (trial.train, trial.test):
        pairs = zip(split.paths, split.labels, strict=True)
        selected = [pair for pair in pairs if classes is None or pair[1] in classes]
        yield map(
            edits.open_image, subsample(Split(*zip(*selected, strict=True)), IMAGE_COUNT).paths
        )


def draw_letters():
    """Draw the letter F on synthetic scenes. Unlike a photo, a flipped F is recognisable."""
    random = np.random.default_rng(0)
    return [[_draw_letter(random) for _ in range(IMAGE_COUNT)] for _ in range(2)]


def _draw_letter(random):
    image = ImageOps.fit(draw_scene(random.choice(CLASSES), random), (144, 144))
    points = random.uniform(54, 90, 2) + random.uniform(60, 95) * random.normal(
        _LETTER_F_POINTS, 0.02
    )
    color = random.choice(["black", "white"])
    ImageDraw.Draw(image).line(points.ravel().tolist(), str(color), int(random.integers(6, 12)))
    return image


def write_quality_dataset(images_by_split, directory):
    """Write JPEG files labelled by their quality setting."""

    def save(image, label, path):
        image.save(path, quality=(75, 95)[label])

    return _write_splits(images_by_split, save, directory, "jpg")


def write_edit_dataset(images_by_split, edit, directory):
    """Write PNG files labelled by whether `edit` was applied."""

    def save(image, label, path):
        # Crop to a square, so that the aspect ratio does not reveal a rotation.
        square = ImageOps.fit(image, (min(image.size),) * 2)
        (edit(square, 0) if label else square).save(path, compress_level=0)

    return _write_splits(images_by_split, save, directory, "png")


def _write_splits(images_by_split, save, directory, suffix):
    splits = Split([], []), Split([], [])
    for split_index, (images, split) in enumerate(zip(images_by_split, splits, strict=True)):
        for index, image in enumerate(images):
            split.paths.append(str(directory / f"{split_index}-{index}.{suffix}"))
            split.labels.append("ab"[index % 2])
            save(image, index % 2, split.paths[-1])
    return splits
