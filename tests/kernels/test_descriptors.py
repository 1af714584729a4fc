from dataclasses import replace

import naive
import numpy as np
import pytest
import scenerec_rs as sr
from helpers import compute_cosine
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image
from scenerec_rs import _core
from scipy.ndimage import gaussian_filter

ONE_WORKER = _core.Workers(1)


def extract_descriptors(descriptor, pixels):
    pixels = np.ascontiguousarray(np.atleast_3d(pixels))
    describer = _core.Describer([descriptor.make_extractor()], _core.WorkingSize(None, None))
    return describer.sample(pixels, pixels.shape[1::-1], 10**6, 0, ONE_WORKER)[0]


@given(
    shape=st.tuples(st.integers(2, 90), st.integers(2, 90)),
    step=st.integers(1, 17),
    size=st.integers(1, 20),
    window=st.sampled_from(["flat", "gaussian"]),
)
def test_sift_matches_the_formula(shape, step, size, window):
    image = np.random.default_rng(0).random(shape, np.float32)
    frames, descriptors = sr.dense_sift(image, step, size, window)
    expected_frames, sums = naive.compute_sift_sums(image, step, size, window)
    np.testing.assert_array_equal(frames, expected_frames)
    np.testing.assert_allclose(
        descriptors + 0.5, np.minimum(512 * naive.normalize_sift(sums), 255), atol=0.52
    )


@pytest.mark.parametrize(("step", "size"), [(1, 2), (3, 5), (2, 11), (5, 19)])
def test_sift_is_independent_of_strips_and_thread_count(random, step, size):
    image = random.random((min(325 * step, 1300), 330), np.float32)
    descriptors = sr.dense_sift(image, step, size, n_jobs=1)[1]
    np.testing.assert_array_equal(sr.dense_sift(image, step, size, n_jobs=7)[1], descriptors)
    expected = 512 * naive.normalize_sift(naive.compute_sift_sums(image, step, size)[1])
    assert np.abs(descriptors + 0.5 - np.minimum(expected, 255)).max() < 0.52


@pytest.mark.parametrize("size", [4, 20])
def test_flat_regions_beside_strong_edges_stay_zero(random, size):
    image = np.zeros((400, 400), np.float32)
    image[:100], image[:, :100] = random.random((100, 400)), random.random((400, 100))
    frames, descriptors = sr.dense_sift(image, 3, size)
    assert not descriptors[(frames > 102 + 2.5 * size).all(axis=1)].any()


def test_contrast_threshold_zeroes_weak_descriptors(random):
    image = (random.random((60, 120)) * np.linspace(0, 1, 120)).astype(np.float32)
    contrast = naive.compute_sift_sums(image, 4, 4)[1].sum(1) / 13**2
    threshold = contrast.mean()
    descriptors = sr.dense_sift(image, contrast_threshold=threshold)[1]
    np.testing.assert_array_equal(descriptors.any(axis=1), contrast >= threshold)


def test_root_sift_at_smoothed_and_downsampled_scales(photo):
    grey = sr.read_image(photo)
    half = grey.reshape(72, 2, 96, 2).mean(axis=(1, 3))
    planes = [(grey, 8, 3), (half, 4, 4)]
    smoothed = [
        (gaussian_filter(p.astype(float), b / 4, mode="nearest", radius=3), s, b)
        for p, s, b in planes
    ]
    expected = np.vstack(
        [naive.normalize_sift(naive.compute_sift_sums(*scale)[1]) for scale in smoothed]
    )
    descriptors, _ = extract_descriptors(sr.DenseSift(8, (3, 8), smoothing=0.25, root=True), grey)
    np.testing.assert_allclose(descriptors**2, expected / expected.sum(1, keepdims=True), atol=2e-4)


@pytest.mark.parametrize(("step", "size"), [(8, 4), (5, 7), (9, 1)])
def test_local_color_matches_the_formula(photo, step, size):
    descriptors, _ = extract_descriptors(sr.LocalColor(step, size), photo)
    np.testing.assert_allclose(
        descriptors, naive.compute_local_color(photo / 255, step, size), atol=2e-4
    )


@pytest.mark.parametrize(
    ("descriptor", "side"), [(sr.DenseSift(8, 5, root=True), 16), (sr.LocalColor(4, 4), 16)]
)
def test_horizontal_flip_permutes_the_descriptor(photo, descriptor, side):
    patch = photo[60 : 60 + side, 40 : 40 + side]
    flipped = extract_descriptors(descriptor, patch[:, ::-1])[0][0]
    expected = extract_descriptors(descriptor, patch)[0][0][descriptor.make_extractor().mirror()]
    assert compute_cosine(flipped, expected) > 0.999


@given(size=st.tuples(st.integers(1, 300), st.integers(1, 300)), grey=st.booleans())
def test_resizing_matches_pillow(photo, size, grey):
    pixels = np.ascontiguousarray(photo[:, :, :1] if grey else photo)
    expected = Image.fromarray(sr.read_image(pixels)).resize(size, Image.Resampling.BILINEAR)
    luma = np.empty(size[::-1], np.float32)
    _core.write_luma(pixels, size[0], luma.ravel(), ONE_WORKER)
    np.testing.assert_allclose(luma, expected, atol=1e-5)


def test_tiny_image_is_the_normalised_centre_square(photo):
    square = Image.fromarray(sr.read_image(photo)[:, 24:168])
    small = np.asarray(square.resize((16, 16), Image.Resampling.BILINEAR)).ravel()
    np.testing.assert_allclose(
        sr.encode(photo, sr.TinyImage())[0], naive.normalize_l2(small - small.mean()), atol=1e-5
    )


@given(bands=st.sampled_from([2, 4, 5, 13]), size=st.integers(20, 70), step=st.integers(3, 12))
def test_band_statistics_match_the_formula_after_resizing(bands, size, step):
    image = np.random.default_rng(0).random((40, 40, bands), np.float32)
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image, -1, 0)]
    resized = np.dstack([plane.resize((size, size), Image.Resampling.BILINEAR) for plane in planes])
    extractor = _core.Extractor.bands([(step, 7)], bands)
    describer = _core.Describer([extractor], _core.WorkingSize(size, size))
    actual = describer.sample(image, (40, 40), 10**6, 0, ONE_WORKER)[0][0]
    np.testing.assert_allclose(
        actual, naive.compute_band_statistics(resized.astype(float), step, 7), atol=1e-4
    )


NOISE_FLOORS = st.sampled_from([0, 0.005, 0.3])


@given(step=st.integers(1, 17), size=st.integers(1, 12), noise_floor=NOISE_FLOORS)
def test_the_noise_floor_matches_the_formula(step, size, noise_floor):
    image = 0.1 * np.random.default_rng(step).random((45, 58), np.float32)
    actual, _ = extract_descriptors(
        sr.DenseSift(step, size, root=True, noise_floor=noise_floor), image
    )
    expected = naive.normalize_root_sift(
        naive.compute_sift_sums(image, step, size, noise_floor=noise_floor)[1]
    )
    np.testing.assert_allclose(actual**2, expected**2, atol=2e-5)


@pytest.mark.parametrize("is_rotation_invariant", [False, True])
def test_noise_floor_suppresses_low_amplitude_noise(random, is_rotation_invariant):
    flat = np.full((40, 40), 0.5, np.float32)
    noisy = flat + random.normal(0, 0.001, flat.shape).astype(np.float32)
    sift = sr.DenseSift(root=True, noise_floor=0.01, turned=is_rotation_invariant)
    assert (
        compute_cosine(extract_descriptors(sift, flat)[0], extract_descriptors(sift, noisy)[0])
        > 0.999
    )


@given(
    shape=st.tuples(st.integers(0, 14), st.integers(0, 20)),
    step=st.integers(2, 17),
    size=st.integers(1, 12),
    noise_floor=NOISE_FLOORS,
)
def test_rotation_invariant_sift_matches_the_formula(shape, step, size, noise_floor):
    image = np.random.default_rng(step).random(np.add(shape, 4 * size + 12), np.float32)
    sift = sr.DenseSift(step, size, root=True, noise_floor=noise_floor, turned=True)
    actual, frames = extract_descriptors(sift, image)
    centers, sums, is_stable = naive.compute_oriented_sift_sums(image, step, size, noise_floor)
    np.testing.assert_allclose(frames[:, :2] * image.shape[::-1] - 0.5, centers, atol=1e-3)
    assert (~is_stable).sum() <= 1 + len(sums) // 8
    np.testing.assert_allclose(
        actual[is_stable] ** 2, naive.normalize_root_sift(sums)[is_stable] ** 2, atol=2e-5
    )


def test_rotation_invariant_sift_is_independent_of_strips(random):
    image = random.random((1300, 330), np.float32)
    actual, _ = extract_descriptors(sr.DenseSift(18, 11, root=True, turned=True), image)
    _, sums, is_stable = naive.compute_oriented_sift_sums(image, 18, 11)
    assert is_stable.mean() > 0.9
    np.testing.assert_allclose(
        actual[is_stable], naive.normalize_root_sift(sums)[is_stable], atol=2e-4
    )


@given(seed=st.integers(0, 999), size=st.integers(3, 12), rotation_count=st.integers(1, 3))
def test_rotation_preserves_the_descriptor_and_a_flip_permutes_it(seed, size, rotation_count):
    side = 8 * -(-size // 2) + 1
    patch = np.random.default_rng(seed).random((side, side, 3), np.float32)
    assume(naive.compute_oriented_sift_sums(patch @ [0.299, 0.587, 0.114], 1, size)[2].all())
    sift = sr.DenseSift(1, size, root=True, color_weight=0.5, scale_weight=0.2, turned=True)
    (descriptor,), _ = extract_descriptors(sift, patch)
    np.testing.assert_allclose(
        extract_descriptors(sift, np.rot90(patch, rotation_count))[0], [descriptor], atol=2e-4
    )
    np.testing.assert_allclose(
        extract_descriptors(sift, patch[:, ::-1])[0],
        [descriptor[sift.make_extractor().mirror()]],
        atol=2e-4,
    )


# With an odd bin size, samples fall on the border between two pixels.
@given(
    step=st.integers(9, 20),
    size=st.sampled_from([2, 4, 6, 8, 16]),
    weights=st.sampled_from([(0.5, 0), (0, 0.2), (2, 3)]),
    is_rotation_invariant=st.booleans(),
    smoothing=st.sampled_from([0, 0.11]),
)
def test_the_context_matches_the_formula(
    photo, step, size, weights, is_rotation_invariant, smoothing
):
    # An even step with smoothing downsamples by 2, which also puts samples on pixel borders.
    step += smoothing > 0 and step % 2 == 0
    base_sift = sr.DenseSift(
        step, size, root=True, turned=is_rotation_invariant, smoothing=smoothing
    )
    actual, frames = extract_descriptors(
        replace(base_sift, color_weight=weights[0], scale_weight=weights[1]), photo
    )
    centers = frames[:, :2] * (192, 144) - 0.5
    expected = naive.compute_context_features(photo / 255, centers, size, *weights)
    np.testing.assert_allclose(actual[:, 128:], expected, atol=1e-4)
    np.testing.assert_allclose(actual[:, :128], extract_descriptors(base_sift, photo)[0], atol=1e-3)


def test_grey_context_has_zero_chroma_and_the_original_octave(photo):
    sift = sr.DenseSift(8, 16, smoothing=0.11, color_weight=1, scale_weight=0.5)
    assert np.unique(extract_descriptors(sift, photo[:, :, 0])[0][:, 128:], axis=0).tolist() == [
        [0, 0, 2]
    ]


@given(shape=st.tuples(st.integers(16, 70), st.integers(16, 70)), step=st.integers(1, 9))
def test_patches_match_the_formula(shape, step):
    image = np.random.default_rng(0).random(shape, np.float32)
    actual = extract_descriptors(sr.Patches(step, 1), image)[0]
    np.testing.assert_allclose(actual, naive.extract_patches(image, step), atol=1e-4)


def test_coarse_patches_use_the_downsampled_colour_image(photo):
    actual = extract_descriptors(sr.Patches(6, 2), photo)[0]
    half = sr.read_image(photo).reshape(72, 2, 96, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(actual[:, :27], naive.extract_patches(half, 3)[:, :27], atol=1e-3)
    assert (actual[:, 29] == 1).all()
    assert actual[:, 27:29].std(axis=0).min() > 0.05
