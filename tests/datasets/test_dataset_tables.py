"""Labels and splits from tables."""

from pathlib import Path

import pytest
import scenerec_rs as sr
from helpers import CLASSES, prefix_paths, touch_files

ROWS = [("1.jpg", "café"), ("2.jpg", "living room"), ("10.jpg", "café")]


def format_rows(template, header=""):
    return header + "".join(template.format(*row, stem=row[0][:-4]) for row in ROWS)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (format_rows("{},{}\n", "file,label\n"), "utf-8"),
        (format_rows("{},{}\n"), "utf-8-sig"),
        (format_rows("{};{};;\r\n", "sep=;\r\nDatei;Ort;;\r\n") + ";;;\r\n", "cp1252"),
        (format_rows("{}\t{}\r\n", "File\tLabel\r\n"), "utf-16"),
        (format_rows('"{}", "{}" \r', "My photos,\r\r"), "utf-8"),
        (format_rows("{1},images\\{0},x\n\n", "Class,Image,Note\n"), "utf-8"),
        (format_rows("{stem},{1}\n", "id,label\n"), "utf-8"),
        (format_rows("{},{}\n").replace(" ", "\xa0"), "utf-8"),
        (format_rows("7,C:/elsewhere/{},{}\n", ",file,label\n") + "Total: 3\n", "utf-8"),
    ],
)
def test_table_dialects_and_encodings(tmp_path, text, encoding):
    touch_files(tmp_path, *prefix_paths("images", [name for name, _ in ROWS]))
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    for root in (tmp_path, tmp_path / "labels.csv"):
        train = sr.load_dataset(root, test_fraction=0).train
        assert train.paths == [str(tmp_path / "images" / name) for name, _ in ROWS]
        assert train.labels == [label for _, label in ROWS]


@pytest.mark.parametrize(
    "tables",
    [
        {"all.csv": "file,label,split\n1.jpg,a,train\n2.jpg,b,Test\n"},
        {"train.csv": "1.jpg,a\n", "test.csv": "2.jpg,b\n"},
    ],
)
def test_table_defines_split(tmp_path, tables):
    for name, text in tables.items():
        (touch_files(tmp_path, "1.jpg", "2.jpg") / name).write_text(text)
    data = sr.load_dataset(tmp_path)
    assert (data.train.labels, data.test.labels) == (["a"], ["b"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.jpg,a\n2.jpg,\n", "line 2: 2.jpg has no label"),
        ("1.jpg,a\n2.jpg,b\n1.jpg,b\n", "line 3: 1.jpg is listed twice"),
        ("file,x,y\n1.jpg,a,c\n2.jpg,b,d\n", "which of the columns 'x', 'y'"),
        ("1.jpg,Sea\n2.jpg,sea\n", "letter case"),
        ("1,a\n2,b\n3,a\n", "line 3: no image is named '3'"),
    ],
)
def test_table_error_reports_cause(tmp_path, text, message):
    (touch_files(tmp_path, "1.jpg", "2.jpg") / "labels.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        sr.load_dataset(tmp_path)


@pytest.mark.parametrize("text", ["", "file,label\n", "file,label\na.jpg,\nb.jpg,\n"])
def test_table_without_labels_is_rejected(tmp_path, text):
    touch_files(tmp_path, "images/a.jpg", "images/b.jpg")
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(ValueError, match=r"labels\.csv, but no row assigns a label"):
        sr.load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("written", "expected"),
    [("1.0 1 12.0", "1 1 12"), ("1.0 1.5 2", "1.0 1.5 2"), ("a\0 a b", "a a b")],
)
def test_table_labels_are_normalized(tmp_path, written, expected):
    touch_files(tmp_path, "x.jpg", "y.jpg", "z.jpg")
    rows = (f"{name}.jpg,{label}\n" for name, label in zip("xyz", written.split(), strict=True))
    (tmp_path / "labels.csv").write_text("".join(rows))
    assert sr.load_dataset(tmp_path, test_fraction=0).train.labels == expected.split()


def write_table(path, header, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join([header, *rows]))


def test_table_of_metadata_does_not_override_class_directories(tmp_path):
    rows = [f"{name},author {index % 3}" for index, name in enumerate(CLASSES)]
    write_table(touch_files(tmp_path, *CLASSES) / "credits.csv", "file,photographer", rows)
    with pytest.raises(ValueError, match="conflicts with its directory name"):
        sr.load_dataset(tmp_path)
    write_table(tmp_path / "credits.csv", "file,label", rows)
    assert len(sr.load_dataset(tmp_path).classes) == 3
    write_table(tmp_path / "credits.csv", "file,photographer", rows[:2])
    assert sr.load_dataset(tmp_path).classes == ["a", "b"]


@pytest.mark.parametrize(
    "directories", [("images/train", "images/test"), ("seg_train", "seg_test")]
)
def test_table_is_split_by_directories(tmp_path, directories):
    names = [f"{directory}/{index}.jpg" for directory in directories for index in range(4)]
    rows = [f"{name},{index % 2}" for index, name in enumerate(names)]
    write_table(touch_files(tmp_path, *names) / "labels.csv", "file,label", rows)
    assert sr.load_dataset(tmp_path).test.paths == [str(tmp_path / name) for name in names[4:]]


def test_table_labels_test_set_of_class_directories(tmp_path):
    touch_files(tmp_path, *prefix_paths("train"), "test/x.jpg", "test/y.jpg")
    write_table(tmp_path / "sample_submission.csv", "id,label", ["x.jpg,a", "y.jpg,a"])
    with pytest.warns(sr.DataWarning, match="test images have no labels"):
        assert len(sr.load_dataset(tmp_path).train) == 6
    write_table(tmp_path / "answers.csv", "id,label", ["x.jpg,b", "y.jpg,a"])
    data = sr.load_dataset(tmp_path)
    assert (len(data.train), data.test.labels) == (8, ["b", "a"])


def test_table_paths_can_leave_table_directory(tmp_path):
    rows = [f"../images/{name},{name[0]}" for name in CLASSES]
    write_table(
        touch_files(tmp_path, *prefix_paths("images")) / "notes/labels.csv", "file,label", rows
    )
    assert sr.load_dataset(tmp_path / "notes/labels.csv").classes == ["a", "b"]


def test_table_heading_label_confidence_is_not_the_label(tmp_path):
    table = touch_files(tmp_path, "x.jpg") / "labels.csv"
    write_table(table, "file,room,label_confidence", ["x.jpg,hall,0.9"])
    with pytest.raises(ValueError, match="cannot determine which"):
        sr.load_dataset(tmp_path)
    write_table(table, "file,ClassName,label_confidence", ["x.jpg,hall,0.9"])
    assert sr.load_dataset(tmp_path).classes == ["hall"]


NUMBERED = [f"images/{number}.jpg" for number in range(12)]


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("row,id,label", "{},{},{}"),
        (",id,label", "{},{},{}"),
        ("id,image_no,label", "{},{},{}"),
        ("Unnamed: 0,x,label", "{},{}.jpg,{}"),
    ],
)
def test_table_row_numbers_do_not_match_numbered_images(tmp_path, header, template):
    numbers = [7, 3, 99, 0, 11, 4, 1, 9] if template.endswith("jpg,{}") else [7, 3, 0, 11, 4, 1, 9]
    rows = [template.format(row, number, number % 2) for row, number in enumerate(numbers)]
    write_table(touch_files(tmp_path, *NUMBERED) / "labels.csv", header, rows)
    with pytest.warns(sr.DataWarning, match="with no label"):
        train = sr.load_dataset(tmp_path, test_fraction=0).train
    assert [int(Path(path).stem) for path in train.paths] == numbers
    assert train.labels == [str(number % 2) for number in numbers]


def test_table_with_two_candidate_file_columns_is_ambiguous(tmp_path):
    rows = [f"{row},{11 - row},a" for row in range(12)]
    write_table(touch_files(tmp_path, *NUMBERED) / "labels.csv", "n,m,label", rows)
    with pytest.raises(ValueError, match="columns 1 and 2 contains the image names"):
        sr.load_dataset(tmp_path)


@pytest.mark.parametrize(
    "names", [CLASSES, prefix_paths("photos"), prefix_paths("train") + prefix_paths("test")]
)
def test_table_is_reconciled_with_class_directories_at_any_depth(tmp_path, names):
    table = touch_files(tmp_path, *names) / "notes.csv"
    write_table(table, "file,author", [f"{name},{index % 3}" for index, name in enumerate(names)])
    with pytest.raises(ValueError, match="conflicts with its directory name"):
        sr.load_dataset(tmp_path)
    write_table(table, "file,remark", [f"{names[-1]},blurry"])
    assert sr.load_dataset(tmp_path).classes == ["a", "b"]
    write_table(table, "file,width,height", [f"{name},4,3" for name in names])
    with pytest.warns(sr.DataWarning, match="using directory names as labels"):
        assert sr.load_dataset(tmp_path).classes == ["a", "b"]
    write_table(table, "file,room", [f"{name},room {name[-7]}" for name in names])
    assert sr.load_dataset(tmp_path).classes == ["room a", "room b"]


def test_table_ids_are_not_labels(tmp_path):
    touch_files(tmp_path, *NUMBERED)
    write_table(tmp_path / "train.csv", "file,label", [f"{n}.jpg,{n % 2}" for n in range(6)])
    write_table(tmp_path / "test.csv", "key,file", [f"k{n},{n}.jpg" for n in range(6, 12)])
    with pytest.warns(sr.DataWarning, match="excluded 6 images with no label"):
        assert sr.load_dataset(tmp_path).classes == ["0", "1"]


def test_table_in_separate_directory(tmp_path):
    rows = [f"{number}.jpg,{number % 2}" for number in range(12)]
    write_table(touch_files(tmp_path, *NUMBERED) / "annotations/labels.csv", "file,label", rows)
    assert sr.load_dataset(tmp_path).classes == ["0", "1"]
