"""A contact sheet of visual words: the most discriminative per class, then all by number."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ..encoders.channels import Channels
from ..engine.jobs import Apply
from ..engine.loop import Runner
from ..model.scene_classifier import SceneClassifier
from .drawing import LINE_HEIGHT, MARGIN, TEXT_COLOR, load_font, truncate_label

# Each word is drawn as a square tile of patches.
PATCHES_PER_SIDE = 3
_WORDS_PER_CLASS, _MIN_COLUMNS, _SPACING = 5, 6, 8
# Additive smoothing of word frequencies, as a fraction of the mean frequency.
_SMOOTHING = 0.05


def find_discriminative_words(
    model: SceneClassifier, images: Sequence[Any]
) -> dict[Any, list[int]]:
    """For each class predicted for any of `images`, the words with the highest p log(p / q).

    p is a word's frequency in that class, and q its mean frequency in the other classes.
    """
    compiled, word_count = model.encoder_.get_compiled(), len(model.encoder_.vocabulary_)
    assert isinstance(compiled, Channels)
    job = Apply(
        "Counting words",
        compiled.load,
        lambda image, _, workers: compiled.encoder.matches(image.pixels, image.full_size, workers),
    )
    counts = {label: np.zeros(word_count) for label in model.classes_.tolist()}
    results = Runner(model.n_jobs, model.on_error).iter_values(job, images)
    for label, matches in zip(model.predict(images).tolist(), results, strict=True):
        if label is not None and matches is not None:
            counts[label] += np.bincount(matches[0], minlength=word_count) / len(matches[0])
    frequencies = {
        label: n / n.sum() + _SMOOTHING / word_count for label, n in counts.items() if n.any()
    }
    total, words_by_label = sum(frequencies.values()), {}
    for label, p in frequencies.items() if len(frequencies) > 1 else ():
        scores = p * np.log(p * (len(frequencies) - 1) / (total - p))
        top_words = np.argsort(-scores)[:_WORDS_PER_CLASS].tolist()
        words_by_label[label] = [word for word in top_words if scores[word] > 0]
    return words_by_label


def draw_word_sheet(
    patches: NDArray[np.uint8], words_by_label: dict[Any, list[int]]
) -> Image.Image:
    """`patches` is the result of `word_patches` with `per_word=PATCHES_PER_SIDE**2`."""
    word_count, _, size, _, _ = patches.shape
    padded = np.pad(patches, [(0, 0), (0, 0), (0, 1), (0, 1), (0, 0)], constant_values=255)
    side = PATCHES_PER_SIDE * (size + 1)
    tiles = padded.reshape(word_count, PATCHES_PER_SIDE, -1, size + 1, size + 1, 3).swapaxes(2, 3)
    column_count = max(math.ceil(math.sqrt(word_count)), _MIN_COLUMNS)
    step_x, step_y = side + _SPACING, side + LINE_HEIGHT + _SPACING // 2
    classes_per_row = (column_count + 1) // (_WORDS_PER_CLASS + 1)
    section_height = step_y + LINE_HEIGHT + _SPACING
    # Each section is (title, words, left, top).
    sections = [
        (
            f"Most discriminative for {truncate_label(str(label), 42)}",
            words,
            MARGIN + index % classes_per_row * (_WORDS_PER_CLASS + 1) * step_x,
            MARGIN + index // classes_per_row * section_height,
        )
        for index, (label, words) in enumerate(words_by_label.items())
    ]
    top = MARGIN + math.ceil(len(words_by_label) / classes_per_row) * section_height
    sections.append(("All words", list(range(word_count)), MARGIN, top))
    height = top + LINE_HEIGHT + math.ceil(word_count / column_count) * step_y + MARGIN
    canvas = Image.new("RGB", (2 * MARGIN + column_count * step_x, height), "white")
    draw = ImageDraw.Draw(canvas)
    for title, words, left, top in sections:
        draw.text((left, top), title, TEXT_COLOR, load_font(15))
        for index, word in enumerate(words):
            row, column = divmod(index, column_count)
            x, y = left + column * step_x, top + LINE_HEIGHT + row * step_y
            canvas.paste(Image.fromarray(tiles[word].reshape(side, side, 3)), (x, y))
            draw.text((x, y + side), str(word), TEXT_COLOR, load_font())
    return canvas
