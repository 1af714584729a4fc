"""Affine registration, block votes and the differences between two images."""

from collections import namedtuple

import naive
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scenerec_rs import _core
from scipy.ndimage import gaussian_filter, map_coordinates

WORKERS, MAX_SIDE = _core.Workers(2), 512
WIDTH, HEIGHT = 200, 160
IDENTITY = np.eye(2, 3)
CORNERS = np.array([[-0.5, 0.5, -0.5, 0.5], [-0.5, -0.5, 0.5, 0.5], [1, 1, 1, 1]])

Votes = namedtuple("Votes", "total voting agreeing strong strong_agreeing close graphic")
Difference = namedtuple("Difference", "changed_count changed_box added_area removed_area transform")
seeds, fractions = st.integers(0, 999), st.floats(0, 1)


def convert_to_bytes(values):
    return np.ascontiguousarray(values.round().clip(0, 255), "u1")


def make_texture(seed):
    """Noise at three scales, in grey levels from 40 to 190."""
    rng = np.random.default_rng(seed)
    field = sum(s * gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), s) for s in (1.5, 4, 8))
    return convert_to_bytes(np.interp(field, (field.min(), field.max()), (40, 190)))


def wrap_pixels(image):
    return np.ascontiguousarray(np.atleast_3d(image)), image.shape[1::-1]


def count_votes(reference, query, transform=IDENTITY):
    pair = [wrap_pixels(reference), wrap_pixels(query)]
    return Votes(*_core.count_block_votes([pair], [transform.tolist()], MAX_SIDE, WORKERS)[0])


def compare_images(reference, query, transform=IDENTITY, max_side=MAX_SIDE):
    pair = wrap_pixels(reference), wrap_pixels(query)
    return Difference(*_core.compare_images(*pair, transform.tolist(), max_side, WORKERS))


def invert_transform(transform):
    return np.linalg.inv([*transform, [0, 0, 1]])[:2]


def compute_corner_error(transform, expected):
    """The maximum displacement of a corner, in pixels of a WIDTH x HEIGHT image."""
    return np.abs((transform - expected) @ CORNERS * [[WIDTH], [HEIGHT]]).max()


@st.composite
def transformed_pairs(draw):
    """A reference, a rotated, flipped and resampled crop, and the transform from the crop."""
    reference, scale = make_texture(draw(seeds)), draw(st.floats(0.6, 0.9))
    quarter_count, angle = draw(st.integers(0, 3)), np.radians(draw(st.floats(-4, 4)))
    angle += quarter_count * np.pi / 2
    sides = scale * np.array([WIDTH, HEIGHT])[:: -1 if quarter_count % 2 else 1]
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation * sides * [draw(st.sampled_from([1, -1])), 1] / [[WIDTH], [HEIGHT]]
    offset = (1 - np.abs(linear).sum(axis=1)) * [draw(fractions) - 0.5 for _ in range(2)]
    size = (sides * draw(st.floats(0.8, 1.5))).round().astype(int)
    points = np.array(np.meshgrid(*[(np.arange(side) + 0.5) / side - 0.5 for side in size]))
    x, y = np.tensordot(linear, points, 1) + offset[:, None, None] + 0.5
    query = map_coordinates(reference / 1.0, [y * HEIGHT - 0.5, x * WIDTH - 0.5], mode="nearest")
    return reference, convert_to_bytes(query), np.c_[linear, offset]


@pytest.mark.parametrize("noise_sigma", [0, 1, 3, 6])
@pytest.mark.parametrize("seed", range(3))
def test_block_votes_match_the_formula(seed, noise_sigma):
    # The contrast rises from 0, so that there are flat, faint and strong blocks.
    contrast = np.linspace(-0.3, 1.5, WIDTH).clip(0) ** 2
    reference = 128 + contrast * (make_texture(seed) - 115.0)
    reference[100:130, 120:180] = 128
    query = np.random.default_rng(seed).normal(reference, noise_sigma)
    pair = convert_to_bytes(reference), convert_to_bytes(query)
    expected = Votes(*naive.count_block_votes(*pair))
    assert 0 < expected.graphic < expected.strong < expected.total
    # With noise, refinement moves the transform slightly, and so a few blocks cross a threshold.
    np.testing.assert_allclose(count_votes(*pair), expected, atol=3 if noise_sigma else 0)


def test_shared_background_and_straight_edges_do_not_vote():
    image = np.full((HEIGHT, WIDTH), 255, "u1")
    image[:, 35:38] = image[:, 120:] = 0
    assert count_votes(image, image) == (15 * 19, 0, 0, 0, 0, 0, 0)


@given(seeds)
def test_unrelated_textures_do_not_agree(seed):
    votes = count_votes(make_texture(seed), make_texture(seed + 1))
    assert votes.voting > 0.9 * votes.total
    assert votes.agreeing < 0.1 * votes.voting


def test_block_votes_have_one_row_per_pair():
    first, second = make_texture(0), make_texture(1)
    pairs = [(first, first), (first, second), (second[:50], second[:50])]
    wrapped = [list(map(wrap_pixels, pair)) for pair in pairs]
    votes = _core.count_block_votes(wrapped, [IDENTITY.tolist()] * 3, MAX_SIDE, WORKERS)
    np.testing.assert_array_equal(votes, [count_votes(*pair) for pair in pairs])
    assert _core.count_block_votes([], [], MAX_SIDE, WORKERS).shape == (0, 7)
    with pytest.raises(ValueError, match="2 transforms for 3 pairs"):
        _core.count_block_votes(wrapped, [IDENTITY.tolist()] * 2, MAX_SIDE, WORKERS)


@given(transformed_pairs(), seeds)
def test_refinement_recovers_a_perturbed_transform(case, seed):
    reference, query, expected = case
    initial = expected + np.random.default_rng(seed).uniform(-0.008, 0.008, (2, 3))
    difference, votes = compare_images(reference, query, initial), count_votes(*case[:2], initial)
    assert compute_corner_error(difference.transform, expected) < 0.25
    assert (difference.changed_count, difference.added_area) == (0, 0)
    assert votes.agreeing > 0.95 * votes.total


@given(transformed_pairs(), st.booleans())
def test_verify_pairs_returns_the_transform_from_second_to_first(case, is_swapped):
    *images, expected = case
    thumbnails = _core.make_thumbnails(list(map(wrap_pixels, images)), WORKERS)
    sizes = np.array([image.shape[::-1] for image in images], "u4")
    pairs = np.array([[1, 0] if is_swapped else [0, 1]], np.uintp)
    row = _core.verify_pairs(thumbnails, sizes, pairs, WORKERS)[0]
    initial = row[2:].reshape(2, 3)
    refined = compare_images(*(images[index] for index in pairs[0]), initial).transform
    if is_swapped:
        initial, refined = invert_transform(initial), invert_transform(refined)
    assert compute_corner_error(initial, expected) < 3
    assert compute_corner_error(refined, expected) < 0.25


@given(seeds, st.integers(8, 40), fractions, fractions, st.sampled_from([0, 255]), st.booleans())
def test_changed_box_bounds_a_pasted_patch(seed, side, x_fraction, y_fraction, level, is_flipped):
    reference = make_texture(seed)
    query = reference[:, :: -1 if is_flipped else 1].copy()
    left, top = int(x_fraction * (WIDTH - side)), int(y_fraction * (HEIGHT - side))
    query[top : top + side, left : left + side] = level
    difference = compare_images(reference, query, IDENTITY * [-1 if is_flipped else 1, 1, 1])
    box = np.multiply(difference.changed_box, [WIDTH, HEIGHT] * 2)
    np.testing.assert_allclose(box, [left, top, left + side, top + side], atol=4.01)
    assert difference.changed_count > 0.5 * (side - 4) ** 2


def test_changed_box_bounds_a_change_of_hue():
    reference = np.dstack([make_texture(0)] * 3)
    query = reference.astype(int)
    # This offset leaves the luma unchanged.
    query[40:80, 100:150] += [60, -31, 0]
    box = compare_images(reference, convert_to_bytes(query)).changed_box
    np.testing.assert_allclose(np.multiply(box, [WIDTH, HEIGHT] * 2), [100, 40, 150, 80], atol=4.01)


@given(seeds, st.floats(0.5, 2), st.floats(0.6, 1.4), st.floats(-20, 20), st.booleans())
def test_tone_curves_are_not_changes(seed, gamma, gain, offset, is_color):
    reference = make_texture(seed)
    if is_color:
        reference = convert_to_bytes(reference[..., None] * [1.1, 1, 0.8])
        # Chroma is predicted by one gain, which fits only a moderate gamma.
        gamma **= 0.4
    query = convert_to_bytes(255 * gain * (reference / 255) ** gamma + offset)
    # Clipping removes content, which may count as a change.
    assume(query.min() > 0 and query.max() < 255)
    difference = compare_images(reference, query)
    assert (difference.changed_count, difference.added_area, difference.removed_area) == (0, 0, 0)


@given(seeds, st.lists(st.integers(8, 35), min_size=4, max_size=4), st.sampled_from([100, 512]))
def test_crops_remove_area_and_their_originals_add_it(seed, margins, max_side):
    original, (left, top, right, bottom) = make_texture(seed), margins
    crop = original[top:-bottom, left:-right]
    transform = np.array([[crop.shape[1], 0, left - right], [0, crop.shape[0], top - bottom]])
    transform = transform * [1, 1, 0.5] / [[WIDTH], [HEIGHT]]
    area = crop.size / original.size
    cropped = compare_images(original, crop, transform, max_side)
    extended = compare_images(crop, original, invert_transform(transform), max_side)
    assert cropped.changed_count == extended.changed_count == 0
    assert cropped.added_area == extended.removed_area == 0
    assert cropped.removed_area == pytest.approx(1 - area, abs=0.02)
    assert extended.added_area == pytest.approx(1 / area - 1, abs=0.02 / area)


@given(seeds, st.integers(1, 40), st.integers(0, 255))
def test_plain_borders_neither_add_nor_remove_area(seed, border_width, level):
    original = make_texture(seed)
    bordered = np.asarray(ImageOps.expand(Image.fromarray(original), border_width, level))
    transform = IDENTITY * [*np.divide(bordered.shape, original.shape)[::-1], 1]
    for difference in [
        compare_images(original, bordered, transform),
        compare_images(bordered, original, invert_transform(transform)),
    ]:
        assert difference.changed_count == difference.added_area == difference.removed_area == 0


@pytest.mark.parametrize("function", [count_votes, compare_images])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("index", range(6))
def test_non_finite_transforms_are_errors(function, value, index):
    image, transform = make_texture(0), IDENTITY.copy()
    transform.flat[index] = value
    with pytest.raises(ValueError, match="transform"):
        function(image, image, transform)


@pytest.mark.parametrize("function", [count_votes, compare_images])
@pytest.mark.parametrize("transform", [0 * IDENTITY, np.ones((2, 3)), IDENTITY / 5, 5 * IDENTITY])
def test_degenerate_transforms_are_errors(function, transform):
    with pytest.raises(ValueError, match="transform"):
        function(make_texture(0), make_texture(0), transform)
