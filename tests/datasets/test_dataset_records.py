"""The text descriptions of `Dataset` and `Split`."""

import pytest
import scenerec_rs as sr
from helpers import CLASSES, touch_files
from scenerec_rs.datasets import Dataset, Split
from scenerec_rs.datasets.records import Grouping


def make_split(labels):
    return Split([f"{index}.jpg" for index in range(len(labels))], list(labels))


@pytest.mark.parametrize(
    ("train", "test", "split_source", "expected"),
    [
        ("a", "", "", "1 class from x; 1 training image."),
        ("ab", "", "its test images have no labels", "2 classes from x; 2 training images."),
        ("", "ab", "", "2 classes from x; 2 test images."),
        ("ab", "a", "y", "2 classes from x; 2 training images and 1 test image, split by y."),
    ],
)
def test_describe_formats_counts_and_split_source(train, test, split_source, expected):
    assert Dataset(make_split(train), make_split(test), "x", split_source).describe() == expected


def test_singular_counts():
    assert repr(make_split("a")) == "Split(1 image in 1 class)"
    assert Grouping("x", 2, 1, []).describe() == "Grouping by x made 1 group of the 2 images."


def test_unsplit_dataset_has_no_split_source(tmp_path):
    data = sr.load_dataset(touch_files(tmp_path, *CLASSES), test_fraction=0)
    assert data.summary()["split_source"] == ""
    assert data.describe() == "2 classes from directory names; 8 training images."
