"""Labels and splits from the directory structure."""

from pathlib import Path

import pytest
import scenerec_rs as sr
from helpers import CLASSES, posix_only, prefix_paths, touch_files
from PIL import Image
from scenerec_rs.datasets import list_image_files


@pytest.mark.filterwarnings("ignore:the class .* too few images")
def test_class_directories_get_seeded_stratified_split(tmp_path):
    data = sr.load_dataset(
        touch_files(tmp_path, *CLASSES, *prefix_paths("c", ["1.jpg", "2.jpg", "3.jpg"]), "d/1.jpg")
    )
    assert (data.train.labels, data.test.labels) == (list("aaabbbccd"), list("abc"))
    assert len({*data.train.paths, *data.test.paths}) == 12
    assert sr.load_dataset(tmp_path) == data != sr.load_dataset(tmp_path, random_state=1)
    assert sr.load_dataset(tmp_path, train_per_class=1).train.labels == list("abcd")
    assert not sr.load_dataset(tmp_path, test_fraction=0).test


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("Train", "VAL"),
        ("training_set", "validation"),
        ("unzipped/train", "unzipped/test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ],
)
def test_split_directories_are_used(tmp_path, train, test):
    touch_files(tmp_path, *prefix_paths(train), *prefix_paths(test, ["a/1.jpg", "b/1.jpg"]))
    if train.startswith("seg"):
        touch_files(tmp_path, "seg_pred/seg_pred/1.jpg")
    data = sr.load_dataset(tmp_path)
    assert data.train.paths == [str(tmp_path / name) for name in prefix_paths(train)]
    assert data.test.labels == ["a", "b"]


def test_test_is_preferred_to_val_unless_it_has_no_labels(tmp_path):
    for name, test, expected in (("x", "test/a/1.jpg", "test"), ("y", "test/1.jpg", "val")):
        touch_files(tmp_path / name, *prefix_paths("train"), *prefix_paths("val"), test)
        with pytest.warns(sr.DataWarning, match="excluded"):
            assert Path(sr.load_dataset(tmp_path / name).test.paths[0]).parts[-3] == expected


def test_a_class_may_be_called_train(tmp_path):
    touch_files(tmp_path, "train/1.jpg", "train_station/1.jpg", "bus/1.jpg")
    assert sr.load_dataset(tmp_path).classes == ["bus", "train", "train_station"]


def test_hidden_and_metadata_files_are_ignored(tmp_path):
    ignored_files = [
        ".DS_Store",
        "a/._1.jpg",
        "__MACOSX/a/1.jpg",
        "a/Thumbs.db",
        ".ipynb_checkpoints/1.jpg",
        "README",
        "b/notes.txt",
    ]
    touch_files(tmp_path, *CLASSES, *ignored_files)
    (tmp_path / "README.txt").write_text("The photos\nin a/0.jpg and so on\nare mine.\n")
    Image.new("L", (20, 20)).save(tmp_path / "b" / "no_extension", "PNG")
    assert sr.load_dataset(tmp_path, test_fraction=0).train.labels == list("aaaabbbbb")


def test_empty_class_is_excluded_with_warning(tmp_path):
    with pytest.warns(sr.DataWarning, match="empty has no images"):
        assert sr.load_dataset(touch_files(tmp_path, *CLASSES, "empty/.DS_Store")).classes == [
            "a",
            "b",
        ]


def test_images_are_listed_in_natural_order(tmp_path):
    names = [f"{number}.jpg" for number in range(12)]
    assert [path.name for path in list_image_files(touch_files(tmp_path, *names))] == names


@posix_only
def test_symlink_to_ancestor_is_not_followed(tmp_path):
    (touch_files(tmp_path, *CLASSES) / "a" / "loop").symlink_to(tmp_path)
    assert len(sr.load_dataset(tmp_path, test_fraction=0).train) == 8


@pytest.mark.parametrize(
    ("names", "problem"),
    [
        (["README"], "no images"),
        (["0.jpg", "1.jpg"], "no labels"),
        ([*CLASSES, "extra.jpg"], "extra.jpg"),
        (["a/x/1.jpg", "a/y/1.jpg", "b/x/1.jpg"], "several directory levels"),
        (["train/1.jpg", "test/1.jpg"], "split directories without labels"),
    ],
)
def test_layout_error_reports_actual_and_expected_layout(tmp_path, names, problem):
    with pytest.raises(ValueError, match=f"found .*{problem}.*; expected"):
        sr.load_dataset(touch_files(tmp_path, *names))


def test_flat_test_directory_among_classes_is_ambiguous(tmp_path):
    with pytest.raises(ValueError, match="test/, which could be a class or a split"):
        sr.load_dataset(touch_files(tmp_path, *CLASSES, "test/x.jpg"))


def test_common_subdirectory_is_not_a_class(tmp_path):
    names = [name.replace("/", "/images/") for name in CLASSES]
    data = sr.load_dataset(
        touch_files(tmp_path, *prefix_paths("trainset", names), *prefix_paths("testset", names))
    )
    assert (data.classes, len(data.train), len(data.test)) == (["a", "b"], 8, 8)


def test_split_options_with_predefined_split(tmp_path):
    touch_files(tmp_path, *prefix_paths("train"), *prefix_paths("test"))
    data = sr.load_dataset(tmp_path, train_per_class=1)
    assert (data.train.labels, len(data.test)) == (["a", "b"], 8)
    with pytest.warns(sr.DataWarning, match="fraction is not used"):
        sr.load_dataset(tmp_path, test_fraction=0.5)


def test_unrelated_sibling_directory_is_not_a_class(tmp_path):
    with pytest.raises(ValueError, match=r"class_level=2 for the 2 classes \(a, b\)"):
        sr.load_dataset(touch_files(tmp_path, *prefix_paths("data"), "docs/example.jpg"))


@pytest.mark.parametrize("other", ["garden", "train_interior"])
def test_class_name_with_train_prefix_is_not_a_split(tmp_path, other):
    touch_files(tmp_path, "train_station/platform/1.jpg", "train_station/1.jpg", f"{other}/1.jpg")
    assert sr.load_dataset(tmp_path).classes == [other, "train_station"]


def test_class_without_test_images_gives_warning(tmp_path):
    with pytest.warns(sr.DataWarning, match="class 'c' has too few images"):
        sr.load_dataset(touch_files(tmp_path, *CLASSES, "c/1.jpg", "c/2.jpg"), train_per_class=3)
    with pytest.raises(ValueError, match="cannot be combined with"):
        sr.load_dataset(tmp_path, train_per_class=3, test_fraction=0.5)
