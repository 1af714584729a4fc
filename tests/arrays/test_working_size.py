"""The size that images are rescaled to before descriptor extraction."""

import pytest
from scenerec_rs import _core


@pytest.mark.parametrize(
    ("bounds", "full_size", "expected_size"),
    [
        ((None, None), (17, 4000), (17, 4000)),
        ((128, 280), (200, 150), (200, 150)),
        ((128, 280), (640, 480), (323, 242)),
        ((128, 280), (16, 16), (128, 128)),
        ((128, 280), (20, 8000), (32, 12800)),
        ((None, 105), (441, 100), (220, 50)),
    ],
)
def test_working_size_respects_bounds(bounds, full_size, expected_size):
    assert _core.WorkingSize(*bounds).of(*full_size) == expected_size


def test_undersized_image_raises_data_error():
    with pytest.raises(
        _core.DataError, match="too small at 15x99: width and height must be at least 16 pixels"
    ):
        _core.WorkingSize(128, 280).of(15, 99)
