"""Pair verification and binary hash matching."""

from functools import partial

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenerec_rs import _core
from scipy.ndimage import gaussian_filter

WORKERS = _core.Workers(2)


@given(st.lists(st.integers(1, 2**32 - 1), min_size=4, max_size=4), st.sampled_from([2, 256]))
def test_verify_pairs_accepts_any_image_size(sides, level_count):
    rng = np.random.default_rng(sides)
    thumbnails = rng.integers(level_count, size=(2, _core.THUMBNAIL_BYTES), dtype="u1")
    sizes, pairs = np.array(sides, "u4").reshape(2, 2), np.array([[0, 1], [1, 1]], np.uintp)
    unrelated, same = _core.verify_pairs(thumbnails, sizes, pairs, WORKERS)
    assert 0 <= unrelated[0] < 0.4
    assert np.isfinite(unrelated).all()
    assert same.tolist() == [1, 1, *np.eye(2, 3).flat]


def make_smooth_noise(seed):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(52, 52)), 1.2)
    return np.interp(field, (field.min(), field.max()), (0, 255)).astype("u1")


def test_binary_hash_matches_the_formula():
    image = make_smooth_noise(0)
    smooth = partial(gaussian_filter, mode="nearest", truncate=3.2)
    blurred = smooth(image / 255, 0.6)
    residual = blurred - smooth(blurred, 1.6)
    high_pass = np.pad(residual / np.sqrt(smooth(residual**2, 2.0) + 0.012**2), 1, "edge")
    index = np.arange(8 * _core.SIGN_BYTES)
    x, y = (1 + ((0.5 + index / 1.324717957244746**n) % 1 * 52).astype(int) for n in (1, 2))
    dx, dy = np.array([[1, 0], [0, 1], [1, 1], [1, -1]])[index % 4].T
    expected = high_pass[y + dy, x + dx] > high_pass[y - dy, x - dx]
    code = _core.compute_gradient_signs(image.reshape(1, -1), np.array([[52, 52]], "u4"), WORKERS)
    assert np.mean(np.unpackbits(code, bitorder="little") == expected) > 0.995


@given(st.integers(0, 7), st.integers(36, 52), st.floats(0, 1), st.floats(0, 1))
def test_binary_hash_matches_rotated_and_flipped_crops(orientation, side, x_fraction, y_fraction):
    references, sizes = (
        np.stack([make_smooth_noise(0), make_smooth_noise(1)]),
        np.full((2, 2), 52, "u4"),
    )
    codes = _core.compute_gradient_signs(references.reshape(2, -1), sizes, WORKERS)
    x, y = (fraction * (52 - side) for fraction in (x_fraction, y_fraction))
    crop = Image.fromarray(references[0]).resize((52, 52), box=(x, y, x + side, y + side))
    query = (
        np.rot90(np.asarray(crop)[:, :: -1 if orientation > 3 else 1], orientation)
        .reshape(1, -1)
        .copy()
    )
    candidates = np.array([[0, 1]], "u4")
    match_score, unrelated_score = _core.match_signs(
        query, sizes[:1], candidates, (codes, sizes), WORKERS
    )[0]
    assert unrelated_score < 5 < 7 < match_score


@given(st.lists(st.integers(1, 2**32 - 1), min_size=4, max_size=4))
def test_binary_hash_matching_accepts_any_image_size(sides):
    thumbnails = np.random.default_rng(sides).integers(256, size=(2, 2704), dtype="u1")
    sizes = np.array(sides, "u4").reshape(2, 2)
    references, candidates = (
        (_core.compute_gradient_signs(thumbnails, sizes, WORKERS), sizes),
        np.array([[0, 1], [0, 1]], "u4"),
    )
    scores = _core.match_signs(thumbnails, sizes, candidates, references, WORKERS)
    assert scores[[0, 1], [1, 0]].max() < 5 < 9 < scores.diagonal().min()
