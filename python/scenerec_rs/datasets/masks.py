"""Segmentation masks: files with few pixel values that are named after another image."""

from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from ..images.reading import read_raw
from .names import fold_case, split_tokens
from .tree import Directory

_MASK_WORDS = frozenset({
    "anno", "annotation", "annotations", "groundtruth", "gt", "label", "labels", "mask", "masks",
    "seg", "segmentation", "segmentations", "trimap", "trimaps", "truth",
})  # fmt: skip
_JPEG_SUFFIXES = (".jfif", ".jpe", ".jpeg", ".jpg")
_MAX_VALUE_COUNT = 32
_SAMPLE_SIDE = 128
# JPEG noise spreads a binary mask's values: this fraction stays within the margin of 0 or 255.
_MIN_BINARY_FRACTION, _JPEG_NOISE_MARGIN = 0.98, 16


def remove_masks(tree: Directory) -> list[Path]:
    """Remove the masks from `tree` and return them. Only files that pair by name are decoded."""
    masks = _find_masks(tree)
    removed = [image for image in tree.list_images() if image in masks]
    for directory in reversed(list(tree.walk())) if masks else ():
        directory.images = [image for image in directory.images if image not in masks]
        directory.image_count = len(directory.images) + sum(
            child.image_count for child in directory.subdirectories
        )
    return removed


def _find_masks(tree: Directory) -> set[Path]:
    has_few_values = cache(_has_few_values)
    word_counts = {
        directory: sum(map(_has_mask_word, directory.path.parts))
        for directory in tree.walk()
        if directory.images
    }
    # A word in every path, as in seg_train/ and seg_test/, does not mark masks.
    min_word_count = min(word_counts.values(), default=0)
    mask_directories = {d for d, count in word_counts.items() if count > min_word_count}
    sources: dict[str, list[Path]] = defaultdict(list)
    for directory in tree.walk():
        for image in () if directory in mask_directories else directory.images:
            sources[fold_case(image.stem)].append(image)

    def is_mask_of(image: Path, partners: list[Path]) -> bool:
        # A binary image is a mask only if its partner is a photo. A JPEG partner of a lossless file
        # is assumed to be a photo.
        others = [partner for partner in partners[:3] if partner != image]
        return (
            bool(others)
            and has_few_values(image)
            and any(_is_jpeg(p) > _is_jpeg(image) or not has_few_values(p) for p in others)
        )

    masks: set[Path] = set()
    for directory in tree.walk():
        siblings: dict[str, list[Path]] = defaultdict(list)
        for image in directory.images:
            siblings[fold_case(image.stem)].append(image)
        mask_count, named_as_masks = len(masks), []
        for image in directory.images:
            stem, source_stems = fold_case(image.stem), _strip_mask_word(image.stem)
            if source_stems or directory in mask_directories:
                named_as_masks.append(image)
                partners = [p for name in source_stems for p in siblings.get(name, ())]
                if partners and has_few_values(image):
                    masks.add(image)
                partners += [p for p in siblings[stem] if p != image]
                for name in (*source_stems, stem):
                    partners += sources.get(name, [])[:3]
            elif _is_jpeg(image):
                continue
            else:
                *head, suffix = split_tokens(image.stem) or [""]
                base = "" if suffix.isdecimal() else fold_case("".join(head)).rstrip("_-. ")
                partners = siblings[stem] + siblings.get(base, [])
            if is_mask_of(image, partners):
                masks.add(image)
        # In a directory with confirmed masks, a mask without a source image is also removed.
        if len(masks) > mask_count:
            masks.update(filter(has_few_values, named_as_masks))
    return masks


def _has_mask_word(name: str) -> bool:
    return not _MASK_WORDS.isdisjoint(map(fold_case, split_tokens(name)))


def _strip_mask_word(stem: str) -> list[str]:
    """Return the source stems that "x_mask", "x_mask_2" or "mask_x" could refer to."""
    tokens = split_tokens(stem)
    return [
        fold_case("".join(tokens[:index] or tokens[index + 1 :])).strip("_-. ")
        for index, token in enumerate(tokens)
        if fold_case(token) in _MASK_WORDS
    ]


def _is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in _JPEG_SUFFIXES


def _has_few_values(path: Path) -> bool:
    try:
        pixels = read_raw(path).values
    except OSError, ValueError:
        # The error is reported when the file is read as an image.
        return False
    row_step, column_step = (max(1, side // _SAMPLE_SIDE) for side in pixels.shape[:2])
    sample = pixels[::row_step, ::column_step].reshape(-1, pixels.shape[2])
    if _is_jpeg(path):
        is_extreme = (sample < _JPEG_NOISE_MARGIN) | (sample > 255 - _JPEG_NOISE_MARGIN)
        return bool(is_extreme.mean() >= _MIN_BINARY_FRACTION)
    return len(np.unique(sample, axis=0)) <= _MAX_VALUE_COUNT
