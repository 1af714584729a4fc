"""Every binding returns a finite result or raises a Python exception, for any input.

A Rust panic is a BaseException, which these tests do not catch. Each test also requires a minimum
success rate, so that a binding cannot pass by rejecting every call.
"""

import contextlib
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scenerec_rs import _core
from scenerec_rs.model.cascade import Stage

# The fixture is function-scoped on purpose: it accumulates outcomes over a test's examples.
fuzz_settings = settings(
    max_examples=5 * settings().max_examples,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
MIN_SUCCESS_RATE = 0.2


def mix_edge_cases(valid, edge_cases):
    """Draw from `edge_cases` once in 12, so that the majority of calls pass validation."""
    return st.integers(0, 11).flatmap(
        lambda roll: st.sampled_from(edge_cases) if roll == 11 else valid
    )


counts = mix_edge_cases(st.integers(1, 9), [0, -1, 17, 1025, 2**31, 2**63, 2**64 - 1])
reals = mix_edge_cases(st.floats(0.5, 1), [0.0, -1.0, 1e-40, 1e14, 1e38, 1e300, np.inf, np.nan])
workers = st.sampled_from([0, 1, 3]).map(_core.Workers)
occlusions = st.none() | st.tuples(reals, reals, reals, reals) | st.just((0, 0, 1, 1))
LAYOUTS = [
    np.asfortranarray,
    np.float64,
    np.ravel,
    lambda a: a[::-1],
    lambda a: a[:0],
    lambda a: a[..., :0],
    lambda a: a.astype(">f4"),
]


@st.composite
def arrays(draw, *shape):
    sizes = [draw(st.integers(1, 40)) if size is None else size for size in shape]
    values = np.random.default_rng(draw(st.integers(0, 99))).random(sizes)
    factor = draw(mix_edge_cases(st.just(1), [0, -1, 1e-20, 1e-38, 1e14, 1e30, np.nan]))
    array = (
        (values * 3).astype(np.uint8)
        if draw(st.integers(0, 5)) == 5
        else (values * factor).astype("f")
    )
    return draw(mix_edge_cases(st.just(np.asarray), LAYOUTS))(array)


pixels = mix_edge_cases(st.sampled_from([1, 2, 3, 4, 7]), [0, 300]).flatmap(
    lambda channels: arrays(None, None, channels)
)
windows = mix_edge_cases(st.sampled_from(["flat", "gaussian"]), ["", "Flat"])


@pytest.fixture
def check_call():
    """Check a named call. On teardown, each name must have reached MIN_SUCCESS_RATE."""
    outcomes = defaultdict(list)

    @contextlib.contextmanager
    def check(name):
        results, has_succeeded = [], False
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            yield results
            has_succeeded = True
        outcomes[name].append(has_succeeded)
        assert all(np.isfinite(result).all() for result in results)

    yield check
    success_rates = {name: np.mean(calls) for name, calls in outcomes.items()}
    assert min(success_rates.values()) >= MIN_SUCCESS_RATE, (
        f"a success rate is below {MIN_SUCCESS_RATE}: {success_rates}"
    )


@fuzz_settings
@given(pixels, counts, counts, windows, reals, occlusions, workers)
def test_images(check_call, image, step, size, window, threshold, occlusion, threads):
    with check_call("dense_sift") as results:
        results += _core.dense_sift(image, step, size, window, threshold / 1000, threads)
    with check_call("tiny_image") as results:
        results += _core.compute_tiny_image(image, size, occlusion, threads)
    with check_call("WorkingSize") as results:
        results += map(float, _core.WorkingSize(step, size).of(16 * size, 15 + step))
    with check_call("write_luma") as results:
        luma = np.full(min(abs(size * step), 999), np.nan, np.float32)
        _core.write_luma(image, step, luma, threads)
        results.append(luma)


@fuzz_settings
@given(arrays(None, None), counts, counts, reals, st.booleans(), workers)
def test_training(check_call, points, k, max_iter, real, whiten, threads):
    with check_call("kmeans") as results:
        results += _core.kmeans(points, k, min(max_iter, 20), real, 0, threads)[:-1]
    with check_call("fit_gmm") as results:
        results += _core.fit_gmm(points, k, min(max_iter, 20), real, real, 0, threads)[:-1]
    with check_call("fit_pca") as results:
        flip_permutation = list(range(points.shape[-1]))[::-1] if whiten else [max_iter]
        results += _core.fit_pca(
            points, k, whiten, None if max_iter == 1 else flip_permutation, threads
        )
    with check_call("sample") as results:
        results += _core.sample_points(points, k, max_iter, threads)


@fuzz_settings
@given(
    st.data(),
    st.integers(1, 20),
    counts,
    st.none() | st.tuples(counts, st.none() | counts, counts),
    workers,
)
def test_search_and_kernels(check_call, data, width, k, forest, threads):
    words, points = data.draw(arrays(None, width)), data.draw(arrays(None, width))
    with check_call("query") as results:
        results += _core.Codebook(words, forest, threads).query(points, k, threads)
    for name in ("chi2", "intersection"):
        with check_call(name) as results:
            results.append(_core.compute_similarities(name, points, words, threads))


@st.composite
def assigners(draw, width):
    words = draw(st.integers(1, 20))
    centers = draw(arrays(words, width))
    if draw(st.booleans()):
        weights = (
            np.eye(words, dtype="f")[0] if draw(st.booleans()) else np.full(words, 1 / words, "f")
        )
        variances, cutoff = draw(arrays(words, width)), draw(reals)
        return lambda: _core.Mixture(centers, variances, weights).make_assigner(cutoff)
    voting = draw(st.sampled_from(["hard", "kernel", "uncertainty", "plausibility", "rank"]))
    neighbors, sigma = draw(st.none() | counts), draw(reals)
    return lambda: _core.Codebook(centers, None, _core.Workers(1)).make_assigner(
        voting, neighbors, sigma
    )


outputs = st.sampled_from(["none", "l1", "l2", "sqrt"]) | st.tuples(
    st.booleans(), st.booleans() | reals, st.booleans()
)
grids = st.lists(st.tuples(counts, counts, reals), min_size=1, max_size=2)
scales = st.lists(st.tuples(counts, counts), min_size=1, max_size=2)
full_sizes = mix_edge_cases(st.just((45, 38)), [(0, 0), (15, 40), (2**63, 2**63)])


def sift_options(weights):
    return st.fixed_dictionaries(
        {
            "window": mix_edge_cases(st.just("flat"), ["gaussian", "gaussian", ""]),
            "window_size": reals,
            "contrast_threshold": st.just(0.0),
            "smoothing": reals,
            "root": st.booleans(),
            "noise_floor": st.just(0.0) | reals,
            "color_weight": weights,
            "scale_weight": weights,
            "turned": st.booleans(),
        }
    )


@fuzz_settings
@given(pixels, scales, sift_options(st.just(0.0) | reals), counts, full_sizes, workers)
def test_extractors(check_call, image, scales, sift, count, size, threads):
    def sample_descriptors(extractor):
        assert sorted(extractor.mirror()) == list(range(extractor.width()))
        describer = _core.Describer([extractor], _core.WorkingSize(None, None))
        return describer.sample(image, size, count, 0, threads)[0]

    for is_rotation_invariant in (False, True):
        with check_call(f"sift, rotation_invariant={is_rotation_invariant}") as results:
            results += sample_descriptors(
                _core.Extractor.sift(scales, sift | {"turned": is_rotation_invariant})
            )
    with check_call("bands") as results:
        results += sample_descriptors(
            _core.Extractor.bands(scales, image.shape[-1] if count > 1 else count)
        )


@fuzz_settings
@given(st.data(), pixels, full_sizes, reals, counts, workers)
def test_row_writers(check_call, data, image, size, margin, side, threads):
    draw, extractor = data.draw, _core.Extractor.color([(5, 3)])
    words = _core.Codebook(np.eye(3, 128, dtype="f"), None, threads).make_assigner("hard", 1, 1.0)
    encoder = _core.Encoder(_core.Projection(128, None, None, None), words, [(1, 1, 1.0)], "l2")
    describer = _core.Describer([extractor] * 2, _core.WorkingSize(None, None))
    image_encoder = _core.ImageEncoder(describer, [encoder] * 2, [1.0, 0.5])
    classes = draw(mix_edge_cases(st.integers(2, 9), [0, 1]))
    channel = draw(mix_edge_cases(st.integers(0, 1), [2, -1, 2**63]))
    extra_length, probe_end = (
        draw(mix_edge_cases(st.just(0), [1, 16])),
        draw(mix_edge_cases(st.just(3), [0, 4])),
    )

    def make_linear_stage(length):
        weights = np.ones((classes, draw(mix_edge_cases(st.just(length), [0, length + 1]))), "f")
        factor = draw(mix_edge_cases(st.just(1), [0, -1, 1e-38, 1e30]))
        return draw(mix_edge_cases(st.just(np.asarray), LAYOUTS))(factor * weights), np.ones(
            classes, "f"
        )

    stages = [
        Stage(channel, channel + 1, *make_linear_stage(3), margin - 0.75),
        Stage(0, 2, *make_linear_stage(6), 0),
    ]
    for name, make_writer, length in [
        (
            "cascade",
            lambda: image_encoder.cascade(stages, (channel, 1, probe_end)).make_writer(),
            classes + 2,
        ),
        ("writer", image_encoder.make_writer, sum(image_encoder.lengths())),
        ("tiny", lambda: _core.RowWriter.tiny(side), min(side * side, 999)),
    ]:
        with check_call(name) as results:
            row = np.full(length + extra_length, np.nan, "f")
            make_writer().write(image, size, row, threads)
            results.append(row)


@fuzz_settings
@given(st.data(), pixels, scales, st.none() | reals, grids, outputs, occlusions, workers)
def test_encoders(check_call, data, image, scales, xy, grids, output, occlusion, threads):
    draw, dims = data.draw, data.draw(st.integers(1, 20))
    pca, is_antisymmetric = (
        (np.zeros(128, "f"), draw(arrays(dims, 128))),
        [index % 3 == 1 for index in range(dims)],
    )
    assigner, points = draw(assigners(dims + 2 * (xy is not None))), draw(arrays(None, 128))
    sift = draw(st.none() | sift_options(st.just(0.0)))
    weight, size = draw(reals), draw(full_sizes)

    def make_encoder():
        return _core.Encoder(
            _core.Projection(128, pca, xy, is_antisymmetric), assigner(), grids, output
        )

    def make_describer():
        extractor = _core.Extractor.sift(scales, sift) if sift else _core.Extractor.color(scales)
        return _core.Describer([extractor] * 2, _core.WorkingSize(None, None))

    with check_call("Projection") as results:
        frames = np.zeros((len(points), 3), "f")
        results.append(
            _core.Projection(128, pca, xy, is_antisymmetric).apply(points, frames, threads)
        )
    with check_call("Encoder") as results:
        point_encoder = make_encoder()
        out = np.full(len(point_encoder), np.nan, "f")
        point_encoder.encode(points, out, threads)
        results += [out, *point_encoder.matches(points, threads)]
    with check_call("Describer") as results:
        results += make_describer().sample(image, size, dims, 0, threads)[1]
    with check_call("ImageEncoder") as results:
        image_encoder = _core.ImageEncoder(make_describer(), [make_encoder()] * 2, [1.0, weight])
        out = np.full(len(image_encoder), np.nan, "f")
        image_encoder.encode(image, size, out, threads)
        if occlusion:
            rows = image_encoder.encode_occluded(image, size, [(0, 0, 0, 0), occlusion], threads)
            np.testing.assert_allclose(rows[0], out, rtol=1e-2, atol=1e-2 * np.abs(out).max())
        results += [out, *image_encoder.matches(image, size, threads)]


@fuzz_settings
@given(pixels, st.tuples(counts, counts), counts, workers)
def test_batches(check_call, image, size, seed, threads):
    with check_call("resize_pixels") as results:
        results.append(_core.resize_pixels(image, size, threads))
    with check_call("make_thumbnails") as results:
        results.append(_core.make_thumbnails([(image, size), None], threads))
    with check_call("augment_images") as results:
        results += _core.augment_images([(image, size)] * 2, [seed, 2], threads)
    with check_call("write_rows") as results:
        results.append(np.zeros((2, 9), "f"))
        _core.RowWriter.tiny(3).write_rows(None, [(image, size), None], results[0], threads)


@fuzz_settings
@given(arrays(7, 20), counts, arrays(1), arrays(None, 7), workers)
def test_codes(check_call, rows, width, steps, weights, threads):
    with check_call("codes") as results:
        mean = np.zeros(min(width, 99), "f")
        codes = _core.quantize_rows(rows, (0, width), mean, steps, threads)
        results.append(_core.dequantize_rows(codes, steps, width, threads))
        results.append(_core.compute_code_gram(codes, steps, width, threads))
        results.append(_core.combine_code_rows(np.ones_like(weights), codes, steps, width, threads))


@st.composite
def registration_images(draw):
    """Tiny, thin, constant and multiband images, with their full sizes."""
    sides = st.sampled_from([1, 2, 3, 7, 12, 40, 300])
    shape = draw(sides), draw(sides), draw(st.sampled_from([1, 2, 3, 4, 7]))
    image = draw(arrays(*shape) | st.integers(0, 255).map(lambda it: np.full(shape, it, "u1")))
    return image, draw(st.just(shape[1::-1]) | full_sizes)


@st.composite
def transforms(draw):
    matrix = draw(
        mix_edge_cases(
            st.sampled_from([[1, 0, 0, 0, 1, 0], [0, -0.5, 0.2, 0.5, 0, 0], [-2, 0.1, 0, 0, 2, 1]]),
            [[0] * 6, [1] * 6, [1e20, 0, 0, 0, 1e-20, 0], [1, 1e30, 0, 0, 1, 0]],
        )
    )
    matrix = np.array(matrix, float)
    matrix[draw(st.integers(0, 5))] += draw(st.just(0) | reals)
    return matrix.reshape(2, 3).tolist()


@fuzz_settings
@given(registration_images(), registration_images(), transforms(), st.just(256) | counts, workers)
def test_registration(check_call, reference, query, transform, max_side, threads):
    for name, pair in [("distinct", [reference, query]), ("identical", [reference, reference])]:
        with check_call(f"count_block_votes, {name}") as results:
            results.append(_core.count_block_votes([pair], [transform], max_side, threads))
        with check_call(f"compare_images, {name}") as results:
            results += _core.compare_images(*pair, transform, max_side, threads)
