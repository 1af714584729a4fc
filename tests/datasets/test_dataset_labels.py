"""Inputs that could cause wrong labels or a spurious error."""

import csv
import errno
import os
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import CLASSES, touch_files
from PIL import Image
from scenerec_rs.datasets import list_image_files
from scenerec_rs.datasets.cells import MAX_TABLE_BYTES
from scenerec_rs.datasets.options import LayoutError
from scenerec_rs.datasets.tree import scan_directory

pytestmark = pytest.mark.filterwarnings("ignore::scenerec_rs.DataWarning")


def load_unsplit(root, **options):
    return sr.load_dataset(root, test_fraction=0, **options)


def load_labels(root, **options):
    """Map the path of each existing file, relative to `root`, to its label."""
    train = load_unsplit(root, **options).train
    pairs = zip(map(Path, train.paths), train.labels, strict=True)
    return {path.relative_to(root).as_posix(): label for path, label in pairs if path.exists()}


def write_rows(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)


@pytest.mark.parametrize("prefix", ["", "./", "/mnt/data/", "D:\\data\\"])
@pytest.mark.parametrize("subdirectory", ["", "images/"])
@pytest.mark.parametrize("has_directory", [True, False])
def test_missing_file_does_not_match_same_name_in_other_directory(
    tmp_path, prefix, subdirectory, has_directory
):
    touch_files(tmp_path, *(f"site_a/{subdirectory}{name}.jpg" for name in "xyz"))
    if has_directory:
        (tmp_path / "site_b").mkdir()
    expected = {f"site_a/{subdirectory}x.jpg": "p", f"site_a/{subdirectory}y.jpg": "q"}
    rows = [*expected.items(), (f"site_b/{subdirectory}z.jpg", "q")]
    write_rows(tmp_path / "l.csv", [("file", "label"), *((prefix + f, c) for f, c in rows)])
    assert load_labels(tmp_path) == expected


def test_bare_name_matches_only_in_table_directory(tmp_path):
    touch_files(tmp_path, "site_a/z.jpg", "site_b/x.jpg", "site_b/y.jpg")
    (tmp_path / "site_b/l.csv").write_text("file,label\nx.jpg,p\ny.jpg,q\nz.jpg,q\n")
    assert load_labels(tmp_path) == {"site_b/x.jpg": "p", "site_b/y.jpg": "q"}


@pytest.mark.parametrize(
    "template", ["/old/{}/{}.jpg", "{}/{}.jpg", "s3://bucket/{}/images/{}.jpg"]
)
def test_paths_from_another_machine_match(tmp_path, template):
    touch_files(tmp_path, "images/x.jpg", "images/y.jpg")
    write_rows(
        tmp_path / "l.csv", [(template.format("p", "x"), "p"), (template.format("q", "y"), "q")]
    )
    assert load_labels(tmp_path) == {"images/x.jpg": "p", "images/y.jpg": "q"}


@pytest.mark.parametrize(
    ("empty", "filled"),
    [("label", "notes"), ("Class Name", "site"), ("choice", "site"), ("species", "comment")],
)
def test_empty_label_column_is_rejected(tmp_path, empty, filled):
    touch_files(tmp_path, "x.jpg", "y.jpg")
    (tmp_path / "l.csv").write_text(f"file,{empty},{filled}\nx.jpg,,p\ny.jpg,,q\n")
    with pytest.raises(LayoutError, match=f"'{empty}' is empty.*label_column='{filled}'"):
        load_unsplit(tmp_path)
    assert load_labels(tmp_path, label_column=filled) == {"x.jpg": "p", "y.jpg": "q"}


@pytest.mark.parametrize("header", ["label,category", "species,notes", "class,tags"])
def test_another_empty_column_is_ignored(tmp_path, header):
    (touch_files(tmp_path, "x.jpg", "y.jpg") / "l.csv").write_text(
        f"file,{header}\nx.jpg,p,\ny.jpg,q,\n"
    )
    assert load_labels(tmp_path) == {"x.jpg": "p", "y.jpg": "q"}


@pytest.mark.parametrize(
    "name", ["target board", "crime scene", "target", "price tag", "tea set", "group", "train"]
)
@pytest.mark.parametrize("others", [["cat"], ["cat", "dog"], ["street scene", "dog"]])
def test_one_hot_headings_are_class_names(tmp_path, name, others):
    classes = [name, *others]
    expected = {f"x{index}.jpg": label for index, label in enumerate(classes * 3)}
    rows = [(file, *(int(c == label) for c in classes)) for file, label in expected.items()]
    write_rows(touch_files(tmp_path, *expected) / "l.csv", [("file", *classes), *rows])
    assert load_labels(tmp_path) == expected
    assert load_unsplit(tmp_path).train.groups is None


def test_binary_target_with_independent_boolean_column_is_not_one_hot(tmp_path):
    rows = [(f"x{index}.jpg", index % 2, index // 2 % 2) for index in range(8)]
    touch_files(tmp_path, *(row[0] for row in rows))
    write_rows(tmp_path / "l.csv", [("file", "target", "blurry"), *rows])
    assert load_unsplit(tmp_path).train.labels == list("01010101")


@pytest.mark.parametrize("offset", [0, 10], ids=["repeated numbers", "unique numbers"])
@pytest.mark.parametrize(
    "rows",
    [
        [("time", "humidity"), *((f"t{index}", index % 17) for index in range(60))],
        [("id", "count", "category"), *((n, n * 7 % 20, "xy"[n % 2]) for n in range(99))],
        [("date", "photo_count"), *((f"2026/01/{10 + n % 9}", n % 5) for n in range(30))],
        [("id", "class"), (0, "a"), (1, "b")],
        [(index % 7, index % 3) for index in range(30)],
    ],
    ids=["log", "ids", "dates", "class list", "no header"],
)
def test_an_unrelated_table_of_integers_is_ignored(tmp_path, offset, rows):
    expected = {f"{c}/{n + offset * (c == 'b')}.jpg": c for c in "ab" for n in range(10)}
    write_rows(touch_files(tmp_path, *expected) / "other.csv", rows)
    assert load_labels(tmp_path) == expected


def test_image_numbers_still_label_images_in_batch_directories(tmp_path):
    expected = {f"batch{index // 4}/{index}.jpg": "pq"[index % 2] for index in range(8)}
    write_rows(
        touch_files(tmp_path, *expected) / "l.csv", [("id", "label"), *enumerate(expected.values())]
    )
    assert load_labels(tmp_path) == expected


def save_image(path, seed, level_count=256):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(seed).integers(level_count, size=(24, 24))
    Image.fromarray((values * (255 // (level_count - 1))).astype(np.uint8)).save(path, quality=98)


@pytest.mark.parametrize(
    ("image_template", "mask_template", "level_count"),
    [
        ("{}/{}.jpg", "{}/{}.png", 2),
        ("{}/{}.png", "{}/{}_mask.png", 2),
        ("{}/{}.jpg", "{}/{}_mask.jpg", 2),
        ("{}/{}.png", "{}/mask-{}.tif", 5),
        ("{}/{}.jpg", "{}/{}_outline.bmp", 2),
        ("{}/images/{}.jpg", "{}/masks/{}.png", 2),
        ("images/{}/{}.png", "ground_truth/{}/{}_gt.png", 2),
        ("{}/{}.jpg", "masks/{1}.png", 5),
        ("segmentation/images/{}/{}.jpg", "segmentation/labels/{}/{}.png", 2),
    ],
)
def test_masks_are_excluded(tmp_path, image_template, mask_template, level_count):
    expected = {}
    for index, label in enumerate("aabb"):
        expected[image_template.format(label, f"x{index}")] = label
        save_image(tmp_path / image_template.format(label, f"x{index}"), index)
        save_image(tmp_path / mask_template.format(label, f"x{index}"), index, level_count)
    with pytest.warns(sr.DataWarning, match="excluded 4 segmentation masks"):
        assert load_labels(tmp_path) == expected


def test_binary_scans_and_photos_in_mask_class_are_not_excluded(tmp_path):
    level_counts = {"scan/1.png": 2, "scan/1.tif": 2, "scan/2.png": 2}
    level_counts |= {"mask/1.png": 256, "face/1.jpg": 256, "face/2.jpg": 256}
    for seed, (name, level_count) in enumerate(level_counts.items()):
        save_image(tmp_path / name, seed, level_count)
    assert load_labels(tmp_path) == {name: name[:4] for name in level_counts}


@pytest.mark.parametrize("delimiter", ",;|\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    "labels",
    [("a;b;c", "d;e;f"), ("a|b|c", "d|e|f"), ('5" nail', "'old' \"oak\""), ("a,b", "c\\;d|e")],
)
def test_labels_can_contain_delimiters_and_quotes(tmp_path, delimiter, quoting, has_header, labels):
    expected = {f"images/{index}.jpg": labels[index % 2] for index in range(6)}
    rows = [("file", "label")] * has_header + list(expected.items())
    touch_files(tmp_path, *expected)
    for step in (1, -1):
        ordered = [row[::step] for row in rows]
        write_rows(tmp_path / "l.csv", ordered, delimiter=delimiter, quoting=quoting)
        assert load_labels(tmp_path) == expected


def test_multi_label_tags_are_rejected(tmp_path):
    touch_files(tmp_path, "x.jpg", "y.jpg")
    (tmp_path / "l.csv").write_text("file,label\nx.jpg,sea;sky\ny.jpg,sky\n")
    with pytest.raises(LayoutError, match=r"several labels.*label_column='label'"):
        load_unsplit(tmp_path)


def write_oversized_table(path, row):
    path.write_text(row * 20_000)
    os.truncate(path, MAX_TABLE_BYTES + 1)


def test_oversized_label_table_is_rejected(tmp_path):
    write_oversized_table(touch_files(tmp_path, *CLASSES) / "l.csv", f"{CLASSES[0]},p\n")
    for root in (tmp_path, tmp_path / "l.csv"):
        with pytest.raises(ValueError, match=r"l\.csv: .* over the limit of 256 MiB"):
            load_unsplit(root)
    assert load_unsplit(tmp_path, class_level=1).classes == ["a", "b"]


def test_an_oversized_unrelated_table_is_skipped(tmp_path):
    write_oversized_table(touch_files(tmp_path, *CLASSES) / "log.csv", "noon,20.5,1\n")
    data = load_unsplit(tmp_path)
    assert (data.classes, data.left_out) == (["a", "b"], {"tables over the size limit": 1})


def test_an_unreadable_directory_is_reported_and_skipped(tmp_path, monkeypatch):
    locked, scandir = touch_files(tmp_path, *CLASSES, "a/locked/1.jpg") / "a/locked", os.scandir

    def deny_locked(path):
        if path == locked:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_locked)
    errors = [error for node in scan_directory(tmp_path).walk() for error in node.unreadable]
    assert errors == [(locked, "Permission denied")]
    with pytest.warns(sr.DataWarning, match=r"locked \(Permission denied\)"):
        data = load_unsplit(tmp_path)
    assert (len(data.train), data.left_out) == (8, {"unreadable directories": 1})
    with pytest.warns(sr.DataWarning, match="locked: Permission denied"):
        assert len(list_image_files(tmp_path)) == 8
    with pytest.raises(PermissionError):
        scan_directory(locked)
