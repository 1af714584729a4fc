"""4-bit feature codes and their products, against float64."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenerec_rs import _core

WORKERS, ONE_WORKER = _core.Workers(3), _core.Workers(1)
ROW_COUNTS = st.integers(0, 100) | st.sampled_from([192, 193, 257, 400])
WIDTHS = st.integers(1, 1100) | st.sampled_from([255, 256, 257, 512, 1024])


def make_codes(row_count, width):
    """Random rows with both extreme codes: their codes, steps and dequantised values."""
    rng = np.random.default_rng([row_count, width])
    steps = rng.uniform(0.2, 1, -(-width // _core.CODE_BLOCK)).astype("f")
    rows = rng.normal(scale=3, size=(row_count, width)).astype("f")
    rows[::5], rows[1::5] = 100, -100
    codes = _core.quantize_rows(rows, (0, width), np.zeros(width, "f"), steps, WORKERS)
    return codes, steps, _core.dequantize_rows(codes, steps, width, WORKERS).astype(float)


@given(ROW_COUNTS, WIDTHS, st.integers(0, 20))
def test_quantization_picks_the_nearest_level(row_count, width, start):
    rng, block_count = np.random.default_rng(width), -(-width // _core.CODE_BLOCK)
    # Multiples of powers of two make float32 exact, so that no value rounds differently.
    rows = (rng.integers(-400, 400, (row_count, start + width + 3)) / 32).astype("f")
    mean = (rng.integers(-64, 64, width) / 32).astype("f")
    steps = rng.choice([0.25, 0.5, 2], block_count).astype("f")
    codes = _core.quantize_rows(rows, (start, start + width), mean, steps, WORKERS)
    assert codes.shape == (row_count, 256 * block_count)
    column_steps = np.repeat(steps, _core.CODE_BLOCK)[:width]
    expected = naive.quantize_values(rows[:, start : start + width] - mean, column_steps)
    np.testing.assert_array_equal(_core.dequantize_rows(codes, steps, width, WORKERS), expected)


@given(ROW_COUNTS, WIDTHS)
def test_gram_matrix(row_count, width):
    codes, steps, values = make_codes(row_count, width)
    gram = _core.compute_code_gram(codes, steps, width, WORKERS)
    np.testing.assert_allclose(gram, values @ values.T, atol=2e-5 * width)
    np.testing.assert_array_equal(gram, gram.T)
    np.testing.assert_array_equal(gram, _core.compute_code_gram(codes, steps, width, ONE_WORKER))


@pytest.mark.parametrize("width", [1, 200, 256, 300, 512, 700])
def test_products_are_exact_and_ignore_padding(width):
    steps = np.ones(-(-width // _core.CODE_BLOCK), "f")
    codes = np.random.default_rng(0).integers(256, size=(70, 256 * len(steps)), dtype="u1")
    codes[:2], codes[2] = 255, 0
    values = _core.dequantize_rows(codes, steps, width, WORKERS).astype(float)
    gram = _core.compute_code_gram(codes, steps, width, WORKERS)
    np.testing.assert_array_equal(gram, values @ values.T)
    combined = _core.combine_code_rows(np.eye(70, dtype="f"), codes, steps, width, WORKERS)
    np.testing.assert_array_equal(combined, values)


@given(st.integers(0, 20), ROW_COUNTS, WIDTHS)
def test_row_combinations(output_count, row_count, width):
    codes, steps, values = make_codes(row_count, width)
    weights = np.random.default_rng(0).normal(size=(output_count, row_count)).astype("f")
    combined = _core.combine_code_rows(weights, codes, steps, width, WORKERS)
    np.testing.assert_allclose(combined, weights @ values, atol=1e-3)
    single_threaded = _core.combine_code_rows(weights, codes, steps, width, ONE_WORKER)
    np.testing.assert_array_equal(combined, single_threaded)


def test_mismatched_shapes_raise():
    codes, steps, _ = make_codes(4, 600)
    rows, mean = np.zeros((4, 600), "f"), np.zeros(600, "f")
    for function, arguments, message in [
        (_core.quantize_rows, (rows, (1, 601), mean, steps), "columns 1..601"),
        (_core.quantize_rows, (rows, (5, 2), mean, steps), "width"),
        (_core.quantize_rows, (rows, (0, 600), mean[1:], steps), "mean has 599"),
        (_core.quantize_rows, (rows, (0, 600), mean, 0 * steps), "positive"),
        (_core.quantize_rows, (rows, (0, 600), mean, np.nan * steps), "positive"),
        (_core.dequantize_rows, (codes, steps, 512), "steps has 2"),
        (_core.compute_code_gram, (codes, steps[:1], 512), "512 bytes, expected 256"),
        (_core.compute_code_gram, (np.asfortranarray(codes), steps, 600), "contiguous"),
        (_core.combine_code_rows, (np.ones((2, 3), "f"), codes, steps, 600), "2 rows of 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            function(*arguments, WORKERS)
