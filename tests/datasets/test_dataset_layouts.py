"""Layouts of public datasets, layout errors and their suggestions, and groups."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import CLASSES, prefix_paths, touch_files
from scenerec_rs.datasets.options import LayoutError
from scenerec_rs.datasets.splitting import make_test_mask

pytestmark = pytest.mark.filterwarnings("ignore::scenerec_rs.DataWarning")

# Each class has three training images and one test image.
IMAGES = [(c, "test" if n == 3 else "train", f"{c}{n}") for c in "ab" for n in range(4)]
FLAT_LAYOUT, CLASS_LAYOUT = "images/{name}.jpg", "images/{label}/{name}.jpg"


def create_dataset(root, path_template, tables=None):
    """Create `IMAGES` at `path_template`. `tables` maps file names to (header, row template)."""
    for number, (label, split, name) in enumerate(IMAGES, 1):
        values = {"label": label, "split": split, "name": name, "id": number}
        values |= {key: int(key in (label, split)) for key in ("a", "b", "train", "test")}
        touch_files(root, path_template.format(**values))
        for file, (header, row_template) in (tables or {}).items():
            path = touch_files(root, file.format(**values)) / file.format(**values)
            text = path.read_text("utf-8") or header
            path.write_text(text + row_template.format(**values) + "\n", "utf-8")
    return root


def assert_expected_dataset(data, *, is_predefined=True):
    assert data.classes == ["a", "b"]
    for split in (data.train, data.test):
        assert [Path(path).name[0] for path in split.paths] == split.labels
    assert (len(data.train), len(data.test)) == (6, 2)
    assert ("random" not in data.split_source) == is_predefined
    assert not is_predefined or {Path(path).stem for path in data.test.paths} == {"a3", "b3"}


PREDEFINED_SPLITS = {
    "lists": (CLASS_LAYOUT, {"{split}Images.txt": ("", "{label}/{name}.jpg")}),
    "lists without extensions": (CLASS_LAYOUT, {"meta/{split}.txt": ("", "{label}/{name}")}),
    "lists with spaces": ("{label}/{name}.jpg", {"{split}.txt": ("", " ./{label}/{name}.jpg ")}),
    "labelled lists": (
        "x/{id}/{a}/{train}/y{id}/{name}.jpg",
        {"p_{split}.txt": ("", "{name} {label}")},
    ),
    "numbered lists": (
        CLASS_LAYOUT,
        {
            "images.txt": ("", "{id} {label}/{name}.jpg"),
            "train_test_split.txt": ("", "{id} {train}"),
            "bounding_boxes.txt": ("", "{id} 1.0 2.0 3.0 4.0"),
        },
    ),
    "class, then split": ("{label}/{split}/{name}.jpg", None),
    "nested parent directories": ("x/Data/{split}/{label}/images/{name}.jpg", None),
    "one-hot": ("{split}/{name}.jpg", {"{split}/_c.csv": ("file, a, b\n", "{name}.jpg, {a}, {b}")}),
    "JSON Lines": (
        "{split}/{name}.jpg",
        {"{split}/metadata.jsonl": ("", '{{"file_name": "{name}.jpg", "label": "{label}"}}')},
    ),
    "boolean column": (
        FLAT_LAYOUT,
        {"l.csv": ("fname,labels,is_valid\n", "{name}.jpg,{label},{test}")},
    ),
    "arbitrary headings": (FLAT_LAYOUT, {"l.csv": ("id,kind,usage\n", "{name},{label},{split}")}),
    "no header": (FLAT_LAYOUT, {"l.csv": ("", "{split},gs://bucket/images/{name}.jpg,{label}")}),
}


@pytest.mark.parametrize("layout", PREDEFINED_SPLITS)
def test_predefined_split_is_detected(tmp_path, layout):
    assert_expected_dataset(sr.load_dataset(create_dataset(tmp_path, *PREDEFINED_SPLITS[layout])))


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("annotator,choice,id,image\n", "1,{label},{id},/data/files/?d=images/{name}.jpg"),
        ("city\tlabel\tfile\n", "Oslo, Norway {a}\t{label}\timages/{name}.jpg"),
        ("weight;label;file\n", "{id},5;{label};images/{name}.jpg"),
        ("file,label,note\n", "{name}.jpg,{label}," + "x" * 140_000),
    ],
    ids=["export", "commas", "decimal commas", "long cell"],
)
def test_unrelated_columns_are_ignored(tmp_path, header, row_template):
    assert_expected_dataset(
        sr.load_dataset(create_dataset(tmp_path, FLAT_LAYOUT, {"l.csv": (header, row_template)})),
        is_predefined=False,
    )


def test_utf8_is_read_as_utf8(tmp_path):
    create_dataset(tmp_path, FLAT_LAYOUT, {"l.csv": ("", "{name}.jpg,{label}→b")})
    assert sr.load_dataset(tmp_path).classes == ["a→b", "b→b"]


@pytest.mark.parametrize(
    ("path_template", "tables", "suggestion_index"),
    [
        ("{label}/{split}/s{id}/{name}.jpg", None, 0),
        ("x/{id}/{name}.jpg", {"p_{split}.txt": ("", "/{id}/{name}.jpg {label}")}, 0),
        ("{split}/s{a}/{label}/{name}.jpg", None, 1),
        (FLAT_LAYOUT, {"l.csv": ("f,x,y,split\n", "{name},{label},u{train},{split}")}, 0),
        (FLAT_LAYOUT, {"l.csv": ("f,label,s1,s2\n", "{name},{label},{split},{split}")}, 0),
        (CLASS_LAYOUT, {"l.csv": ("f,author,split\n", "{name},u{train},{split}")}, 1),
        (CLASS_LAYOUT, {"{split}1.txt": ("", "{name}"), "{split}2{a}.txt": ("", "{name}")}, 0),
        (
            "{split}/{name}.jpg",
            {"l.csv": ("", "{name}.jpg,{label}"), "m.csv": ("", "{name}.jpg,u{train}")},
            0,
        ),
    ],
)
def test_suggested_options_resolve_ambiguous_layout(
    tmp_path, path_template, tables, suggestion_index
):
    with pytest.raises(LayoutError, match=r"Pass \w+=") as error:
        sr.load_dataset(create_dataset(tmp_path, path_template, tables))
    assert_expected_dataset(
        sr.load_dataset(tmp_path, **error.value.suggestions[suggestion_index][0])
    )


def test_classes_at_several_depths(tmp_path):
    touch_files(tmp_path, *prefix_paths("library"), "sea/1.jpg", "sea/2.jpg")
    with pytest.raises(ValueError, match="class_level='leaf' for the 3 leaf directories"):
        sr.load_dataset(tmp_path)
    assert sr.load_dataset(tmp_path, class_level="leaf").classes == [
        "library/a",
        "library/b",
        "sea",
    ]


@pytest.mark.parametrize(
    ("header", "row_template", "message"),
    [
        ("file,label\n", "{name}.jpg,Oslo, Norway", "line 2: a0.jpg has 3 cells"),
        ('file,label,note\nb3.jpg,b,"open\n', "{name}.jpg,{label},", "unclosed quote"),
        ("file,label\n", "/up/9f-{name}.jpg,{label}", "9f-a0.jpg.*images/a0.jpg"),
        ("file,tags\n", "{name},{label};u{train}", "several labels.*label_column='tags'"),
        ("file,a,b\n", "{name},1,{b}", r"b0 has several labels \(a, b\)"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, header, row_template, message):
    with pytest.raises(ValueError, match=message):
        sr.load_dataset(create_dataset(tmp_path, FLAT_LAYOUT, {"l.csv": (header, row_template)}))


def test_excluded_files_are_counted(tmp_path):
    create_dataset(tmp_path, "{label}/{split}/{name}.jpg")
    touch_files(tmp_path, "a/cover.jpg", "a/train/a0.NEF", "a/train/a0.tif.ovr")
    data = sr.load_dataset(tmp_path)
    assert_expected_dataset(data)
    assert data.describe().endswith(
        "Excluded: 1 image in neither the training nor the test set; 2 raw files or map overviews."
    )
    assert json.loads(json.dumps(data.summary()))["left_out"] == {
        "images in neither the training nor the test set": 1,
        "raw files or map overviews": 2,
    }


def test_unlabelled_directories_are_not_classes(tmp_path):
    data = sr.load_dataset(touch_files(tmp_path, *CLASSES, "_unlabeled/1.jpg", "no_label/1.jpg"))
    assert (data.classes, data.left_out) == (["a", "b"], {"images with no label": 2})


def test_table_labels_flat_validation_directory(tmp_path):
    touch_files(
        tmp_path, "train/a/images/1.jpg", "train/b/images/2.jpg", "val/images/3.jpg", "test/4.jpg"
    )
    (tmp_path / "train/a/a_boxes.txt").write_text("1.jpg\t0\t2\n")
    (tmp_path / "val/val_annotations.txt").write_text("3.jpg\tb\t0\t2\n")
    data = sr.load_dataset(tmp_path)
    assert (data.train.labels, data.test.labels) == (["a", "b"], ["b"])


def test_unsupported_split_file_gives_warning(tmp_path):
    with pytest.warns(sr.DataWarning, match=r"random draw.*test_list\.mat"):
        sr.load_dataset(touch_files(tmp_path, *CLASSES, "test_list.mat"))


def test_groups_from_directories_and_columns(tmp_path):
    names = [f"{label}/s{group}/{n}.jpg" for label in "ab" for group in range(4) for n in range(3)]
    data = sr.load_dataset(touch_files(tmp_path, *names), class_level=1, group_level=2)
    assert (len(set(data.test.groups)), data.test.labels) == (1, list("aaabbb"))
    assert set(data.train.groups).isdisjoint(data.test.groups)
    rows = "".join(f"{name},{name[0]},{name[2:4]}\n" for name in names)
    (tmp_path / "l.csv").write_text("file,label,site\n" + rows)
    assert sr.load_dataset(tmp_path, group_column="site") == data
    assert sr.load_dataset(tmp_path).train.groups is None


def test_class_with_one_group_is_train_only_with_warning(tmp_path):
    touch_files(tmp_path, "a/p/1.jpg", "a/p/2.jpg", "b/q/1.jpg", "b/r/1.jpg")
    with pytest.warns(sr.DataWarning, match="class 'a' has too few groups"):
        assert sr.load_dataset(tmp_path, class_level=1, group_level=2).test.labels == ["b"]


@pytest.mark.parametrize("seed", range(3))
def test_a_grouped_split_is_stratified(seed):
    labels = np.repeat(list("abc"), [400, 200, 40])
    groups = np.arange(640) // 2
    is_test = make_test_mask(labels.tolist(), groups.tolist(), fraction=0.25, seed=seed)
    assert Counter(labels[is_test].tolist()) == {"a": 100, "b": 50, "c": 10}
    assert set(groups[is_test]).isdisjoint(groups[~is_test])


def test_defect_directories_only_in_test_set_are_ambiguous(tmp_path):
    kinds = ("train/good", "test/good", "test/crack", "ground_truth/crack")
    touch_files(
        tmp_path, *(f"{product}/{kind}/1.png" for product in ("nut", "cable") for kind in kinds)
    )
    with pytest.raises(ValueError, match=r"class_level=2 for the 2 classes \(crack, good\)"):
        sr.load_dataset(tmp_path)
    assert sr.load_dataset(tmp_path, class_level=2).test.labels == ["crack", "good"] * 2


def test_comment_lines_are_not_a_header(tmp_path):
    notes = "#Image KIND SIZE\n#KIND: 1:2 Class ids\n"
    create_dataset(tmp_path, FLAT_LAYOUT, {"{split}.txt": (notes, "{name} {label} 7")})
    with pytest.raises(ValueError, match="label_column=2"):
        sr.load_dataset(tmp_path)
    assert_expected_dataset(sr.load_dataset(tmp_path, label_column=2))


def test_explicit_table_is_not_merged_with_sibling_dataset(tmp_path):
    listed = [f"images/{number}.jpg" for number in range(8)]
    touch_files(tmp_path, *listed, *prefix_paths("other/train"), *prefix_paths("other/test"))
    rows = (f"{name},{'xy'[index % 2]}" for index, name in enumerate(listed))
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    with pytest.warns(sr.DataWarning, match="excluded 16 images with no label"):
        data = sr.load_dataset(tmp_path / "labels.csv")
    assert (data.classes, len(data.train), len(data.test)) == (["x", "y"], 6, 2)
