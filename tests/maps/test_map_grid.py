"""The geometry of windows and map pixels."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scenerec_rs.maps.grid import Axis, pad_to_spans


@given(st.integers(1, 300), st.integers(16, 90), st.integers(1, 90), st.integers(1, 400))
def test_map_pixels_cover_raster_and_are_centered_on_windows(length, window, stride, max_pixels):
    axis = Axis(length, window, min(stride, window))
    window_ranges = axis.partition_windows(max_pixels)
    assert [index for windows in window_ranges for index in windows] == list(range(axis.count))
    edges = axis.get_edges(range(axis.count))
    assert (edges[0], edges[-1]) == (0, length)
    assert (np.diff(edges)[1:] > 0).all()
    assert axis.origin + axis.stride / 2 == axis.first_start + window / 2
    padded = np.pad(np.arange(length), (-axis.first_start, 2 * window), "symmetric")
    for windows in window_ranges[:2] + window_ranges[-2:]:
        source_range, span = axis.get_source_range(windows), axis.get_span(windows)
        actual = pad_to_spans(
            np.reshape(source_range, (-1, 1, 1)), (source_range.start, 0), (span, range(1))
        )
        assert (
            actual.ravel().tolist() == padded[windows.start * axis.stride :][: len(span)].tolist()
        )
