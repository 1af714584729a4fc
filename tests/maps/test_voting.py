"""Combination of the probabilities of overlapping windows."""

import numpy as np
import pytest
from scenerec_rs.maps.blocks import BlockResult
from scenerec_rs.maps.grid import Axis
from scenerec_rs.maps.voting import combine_windows


def iter_block_rows(axis, probabilities, familiarity, block_side):
    classes = np.where(probabilities.any(2), 1 + probabilities.argmax(2), 0).astype("u2")
    confidence = np.where(classes > 0, [probabilities.max(2), familiarity], np.nan).astype("f")
    ranges = axis.partition_windows(block_side)
    for rows in ranges:
        yield [
            BlockResult(
                rows,
                columns,
                classes[index := np.ix_(rows, columns)],
                confidence[:, *index],
                None,
                probabilities[index],
            )
            for columns in ranges
        ]


def combine_grid(axis, *arguments):
    block_rows = list(combine_windows(iter_block_rows(axis, *arguments), axis))
    return tuple(
        np.block([[getattr(block, field) for block in blocks] for blocks in block_rows])
        for field in ("classes", "confidence")
    )


@pytest.mark.parametrize("stride", [7, 16, 32])
def test_result_is_the_weighted_mean_for_any_block_size(random, stride):
    axis = Axis(150, 64, stride)
    shape = axis.count, axis.count
    probabilities, familiarity = random.dirichlet([1] * 3, shape).astype("f"), random.random(shape)
    probabilities[is_nodata := random.random(shape) < 0.2] = 0
    distances = stride * abs(np.subtract.outer(*[np.arange(axis.count)] * 2))
    kernel = np.exp(-0.5 * (distances / 25.6) ** 2) * (distances <= 32)
    votes = np.einsum("ay,bx,yx,yxc->abc", kernel, kernel, (familiarity + 0.1) ** 2, probabilities)
    results = [combine_grid(axis, probabilities, familiarity, side) for side in (64, 100, 999)]
    assert len({classes.tobytes() + confidence.tobytes() for classes, confidence in results}) == 1
    classes, confidence = results[0]
    np.testing.assert_array_equal(classes, np.where(is_nodata, 0, 1 + votes.argmax(2)))
    expected = np.where(is_nodata, np.nan, [votes.max(2) / votes.sum(2), familiarity])
    np.testing.assert_allclose(confidence, expected, rtol=1e-5)


def test_unfamiliar_third_class_at_a_border_is_removed():
    axis = Axis(144, 64, 16)
    targets = np.tile([0] * 4 + [2] * 2 + [1] * 4, (axis.count, 1))
    familiarity = np.where(targets == 2, 0.01, 0.5)
    classes, _ = combine_grid(axis, np.eye(3, dtype="f")[targets], familiarity, 999)
    np.testing.assert_array_equal(classes, np.tile([1] * 5 + [2] * 5, (axis.count, 1)))


def test_block_row_is_yielded_after_one_more_is_read():
    axis = Axis(1000, 64, 16)
    shape = axis.count, axis.count
    block_rows = iter_block_rows(axis, np.ones((*shape, 2), "f"), np.ones(shape), 160)
    next(combine_windows(block_rows, axis))
    assert len(list(block_rows)) == len(axis.partition_windows(160)) - 2
