import naive
import numpy as np
import pytest
import scenerec_rs as sr
from helpers import compute_cosine
from hypothesis import example, given
from hypothesis import strategies as st
from scenerec_rs import _core
from scenerec_rs.model.cascade import Stage

SIZES = {
    "point_count": st.integers(1, 300),
    "words": st.integers(1, 70),
    "width": st.integers(1, 70),
}


def make_gmm(random, words, width):
    shape = (words, width)
    return sr.Gmm(
        random.normal(size=shape), random.uniform(0.5, 2, shape), random.dirichlet([5] * words)
    )


@given(**SIZES)
def test_fisher_vector_matches_the_formula(point_count, words, width):
    random = np.random.default_rng(point_count)
    points, gmm = (
        random.normal(size=(point_count, width)).astype(np.float32),
        make_gmm(random, words, width),
    )
    blocks = naive.compute_fisher_blocks(points, gmm)
    np.testing.assert_allclose(
        sr.fisher_vector(points, gmm, False), blocks.ravel(), rtol=1e-3, atol=2e-4
    )
    assert compute_cosine(sr.fisher_vector(points, gmm), naive.apply_signed_sqrt(blocks)) > 0.9999


def test_per_component_normalisation(random):
    points, gmm = random.normal(size=(9000, 20)), make_gmm(random, 12, 20)
    expected = naive.normalize_l2(
        naive.normalize_l2(
            naive.apply_signed_sqrt(naive.compute_fisher_blocks(points, gmm)), (0, 2)
        )
    )
    np.testing.assert_allclose(
        sr.fisher_vector(points, gmm, per_component=True), expected.ravel(), atol=2e-4
    )


@given(**SIZES, power=st.sampled_from([0.0, 0.25, 0.5, 0.8, 1.0]))
def test_a_fractional_per_component_matches_the_formula(point_count, words, width, power):
    random = np.random.default_rng(point_count)
    points, gmm = (
        random.normal(size=(point_count, width)).astype("f"),
        make_gmm(random, words, width),
    )
    # One point per component, so that normalisation does not amplify rounding noise.
    points = np.vstack([points, gmm.means + 0.1 * random.normal(size=(words, width))], dtype="f")
    projection, actual = _core.Projection(width, None, None, None), np.empty(2 * words * width, "f")
    encoder = _core.Encoder(projection, gmm.make_assigner(1e-6), [(1, 1, 1.0)], (True, power, True))
    encoder.encode(points, actual, _core.Workers(1))
    blocks = naive.apply_signed_sqrt(naive.compute_fisher_blocks(points, gmm))
    expected = blocks / np.linalg.norm(blocks, axis=(0, 2), keepdims=True) ** power
    assert compute_cosine(actual, expected) > 0.9999
    assert np.linalg.norm(actual) == pytest.approx(1, abs=1e-5)


@pytest.fixture(scope="module")
def three_channel_encoder(photo):
    extra = [sr.Channel(sr.DenseSift(12, 4, turned=True), 3, 7)]
    encoder = sr.FisherVector(5, pca_dims=9, extra=extra, min_size=96, max_size=96).fit(photo)
    return encoder.get_compiled()


@given(
    class_count=st.integers(2, 11),
    channel=st.integers(0, 2),
    margin_factor=st.sampled_from([0.9, 1.1]),
)
def test_the_cascade_matches_the_formula(
    photo, three_channel_encoder, class_count, channel, margin_factor
):
    random, workers = np.random.default_rng(class_count), _core.Workers(1)
    encoder, span = three_channel_encoder.encoder, three_channel_encoder.spans[channel]
    features, scores = np.empty(len(encoder), "f"), np.empty(class_count + 5, "f")
    encoder.encode(photo, (192, 144), features, workers)
    first_stage, last_stage = (
        (
            random.normal(size=(class_count, len(inputs))).astype("f"),
            random.random(class_count, "f"),
        )
        for inputs in (features[span], features)
    )
    exit_margin = margin_factor * naive.run_cascade(features, span, first_stage, 0, last_stage)[1]
    stages = [Stage(channel, channel + 1, *first_stage, exit_margin), Stage(0, 3, *last_stage, 0)]
    assert (
        not encoder.cascade(stages, (channel, 2, 7))
        .make_writer()
        .write(photo, (192, 144), scores, workers)
    )
    expected, _ = naive.run_cascade(features, span, first_stage, exit_margin, last_stage)
    # Each weight is rounded by up to 4e-5 of the maximum, about 4, and the features have unit norm.
    np.testing.assert_allclose(scores, [*expected, *features[span][2:7]], atol=4e-4)


@given(**SIZES, has_low_variance=st.booleans())
def test_16_bit_posteriors_match_the_formula(point_count, words, width, has_low_variance):
    random = np.random.default_rng(point_count)
    points, gmm = (
        random.normal(size=(point_count, width)).astype("f"),
        make_gmm(random, words, width),
    )
    variances = (
        gmm.variances * np.where(np.arange(words) == 0, 1e-4 if has_low_variance else 1, 1)[:, None]
    )
    gmm = sr.Gmm(gmm.means, variances, gmm.weights)
    points[0] = gmm.means[0] + np.sqrt(variances[0])
    projection, assigner = _core.Projection(width, None, None, None), gmm.make_assigner(1e-3)
    masses = np.empty(words, "f")
    encoder = _core.Encoder(projection, assigner, [(1, 1, 1.0)], "none")
    encoder.encode(points, masses, _core.Workers(1))
    expected = naive.compute_posteriors(
        naive.compute_z_scores_and_log_densities(points, gmm)[1], 1e-3
    ).sum(0)
    np.testing.assert_allclose(masses, expected, rtol=5e-3, atol=5e-3)


def test_distant_low_variance_components_avoid_catastrophic_cancellation(random):
    means = np.array([[1000.0] * 8, [1000.01] * 8, [-1000.0] * 8])
    gmm = sr.Gmm(means, np.full((3, 8), 1e-3), [0.3, 0.3, 0.4])
    points = (means[random.integers(3, size=200)] + 0.03 * random.normal(size=(200, 8))).astype("f")
    assert (
        compute_cosine(
            sr.fisher_vector(points, gmm, False), naive.compute_fisher_blocks(points, gmm)
        )
        > 0.99999
    )


@given(**SIZES, root=st.booleans(), per_word=st.booleans())
def test_vlad_matches_the_formula(point_count, words, width, root, per_word):
    random = np.random.default_rng(point_count)
    points, centers = (
        random.normal(size=(n, width)).astype(np.float32) for n in (point_count, words)
    )
    blocks = naive.compute_vlad_blocks(points, centers)
    blocks = naive.apply_signed_sqrt(blocks) if root else blocks
    expected = naive.normalize_l2(naive.normalize_l2(blocks, 1) if per_word else blocks).ravel()
    np.testing.assert_allclose(
        sr.vlad(points, centers, signed_root=root, per_word=per_word), expected, atol=2e-4
    )


@pytest.mark.parametrize("assignment", ["hard", "kernel", "uncertainty", "plausibility", "rank"])
@pytest.mark.parametrize("k", [1, 3, None])
@pytest.mark.parametrize("sigma", [0.3, 2.0])
def test_votes_match_the_formula(random, assignment, k, sigma):
    points = random.normal(size=(5000, 10)).astype(np.float32)
    settings = {"assignment": assignment, "n_neighbors": k, "sigma": sigma, "norm": "none"}
    encoder = sr.BagOfWords(37, features="precomputed", **settings).fit([points[:500]])
    expected = naive.compute_votes(points[500:], encoder.vocabulary_, assignment, k, sigma).sum(0)
    np.testing.assert_allclose(encoder.transform([points[500:]])[0], expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("norm", "scale"),
    [
        ("none", lambda h: h),
        ("l1", lambda h: h / h.sum()),
        ("l2", naive.normalize_l2),
        ("sqrt", lambda h: np.sqrt(h / h.sum())),
    ],
)
@pytest.mark.parametrize(
    ("layout", "grids"),
    [
        (None, [(1, 1, 1)]),
        (3, [(1, 1, 0.25), (2, 2, 0.25), (4, 4, 0.5)]),
        ([(3, 1), (2, 5, 0.5)], [(3, 1, 1), (2, 5, 0.5)]),
    ],
)
def test_fused_bag_of_words_matches_separate_stages(photo, norm, scale, layout, grids):
    encoder = sr.BagOfWords(20, assignment="hard", xy_weight=256, norm=norm, layout=layout).fit(
        photo
    )
    frames, descriptors = sr.dense_sift(photo)
    x, y = ((frames + 0.5) / (192, 144)).T
    points = np.column_stack([descriptors, 256 * (x - 0.5), 256 * (y - 0.5)])
    words = naive.compute_squared_distances(points, encoder.vocabulary_).argmin(1)
    histograms = [
        weight
        * np.bincount(
            ((y * r).astype(int) * c + (x * c).astype(int)) * 20 + words, None, r * c * 20
        )
        for r, c, weight in grids
    ]
    np.testing.assert_allclose(encoder.transform(photo)[0], scale(np.hstack(histograms)), rtol=1e-5)


def test_fused_fisher_encoder_matches_separate_stages(photo):
    settings = {
        "color": False,
        "extra": (),
        "per_component": True,
        "mirror": False,
        "xy": False,
        "layout": [(1, 1), (2, 1)],
        "min_size": None,
    }
    encoder = sr.FisherVector(
        6, features=sr.DenseSift(), pca_dims=20, min_posterior=1e-6, **settings
    ).fit(photo)
    channel, (frames, descriptors) = encoder.channels_[0], sr.dense_sift(photo)
    points = (descriptors - channel["mean"].astype(float)) @ channel["axes"].T
    gmm, is_top = (
        sr.Gmm(channel["centers"], channel["variances"], channel["weights"]),
        frames[:, 1] < 71.5,
    )
    blocks = [
        naive.compute_fisher_blocks(region_points, gmm)
        for region_points in (points, points[is_top], points[~is_top])
    ]
    expected = [
        naive.normalize_l2(naive.normalize_l2(naive.apply_signed_sqrt(block), (0, 2)))
        for block in blocks
    ]
    features = encoder.transform(photo)[0]
    assert compute_cosine(features, expected) > 0.999
    assert np.linalg.norm(features) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("kernel", "term"),
    [
        ("linear", np.multiply),
        ("intersection", np.minimum),
        ("chi2", lambda a, b: 2 * a * b / np.maximum(a + b, 1e-300)),
    ],
)
@given(rows=st.integers(1, 20), columns=st.integers(1, 20), width=st.integers(1, 70))
@example(rows=101, columns=98, width=770)
def test_kernels_match_the_formula(kernel, term, rows, columns, width):
    random = np.random.default_rng(width)
    left, right = (random.normal(size=(n, width)).clip(0).astype("f") for n in (rows, columns))
    for other in (right, left):
        expected = term(left[:, None].astype(float), other).sum(2)
        np.testing.assert_allclose(
            _core.compute_similarities(kernel, left, other, _core.Workers(2)), expected, rtol=1e-5
        )
