import naive
import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from scenerec_rs import _core


@given(
    shape=st.tuples(st.integers(1, 130), st.integers(1, 130), st.sampled_from([1, 2, 3, 5])),
    is_float=st.booleans(),
    occlusion=st.sampled_from([None, (0.2113, -0.1, 0.6271, 0.4519), (0, 0, 1, 1)]),
)
@example(shape=(300, 211, 3), is_float=False, occlusion=None)
def test_detail_statistics_match_the_formula(shape, is_float, occlusion):
    values = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    pixels = values / np.float32(255) if is_float else values
    actual = _core.compute_detail_statistics(pixels, occlusion, _core.Workers(1))
    expected = naive.compute_detail_statistics(values / 255, occlusion or (0, 0, 0, 0))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
