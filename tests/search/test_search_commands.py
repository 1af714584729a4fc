"""The `index`, `search` and `duplicates` commands."""

import csv
import io
import json
import shutil

import pytest
import scenerec_rs as sr
from scenerec_rs.cli import main


def read_csv_output(capsys):
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))


def test_duplicates_command_writes_csv_and_report(image_directory, capsys):
    before = {path: path.read_bytes() for path in image_directory.iterdir()}
    assert main(["duplicates", "photos", "photos/2.jpg", "--report", "duplicates.html"]) == 0
    header, original, resized = read_csv_output(capsys)
    assert header == ["group", "path", "width", "height", "largest", "keep", "match"]
    assert original[:6] == ["1", "photos/2.jpg", "260", "200", "yes", "yes"]
    assert resized == ["1", "photos/0 <b>.png", "130", "100", "no", "no", "copy"]
    page = (image_directory.parent / "duplicates.html").read_text("utf-8")
    assert page.count("<img") == 2
    assert "<b>.png" not in page
    assert {path: path.read_bytes() for path in image_directory.iterdir()} == before


def test_symlink_is_not_a_duplicate_of_its_target(image_directory, capsys):
    (image_directory / "link.jpg").symlink_to("4.jpg")
    main(["duplicates", "photos", "--json"])
    assert len(json.loads(capsys.readouterr().out)) == 1


def test_index_command_updates_and_search_command_marks_duplicates(image_directory, capsys):
    assert main(["index", "photos", "-o", "photos.npz"]) == 0
    shutil.move("photos/5.jpg", "photos/moved.jpg")
    assert main(["index", "photos", "-o", "photos.npz"]) == 0
    assert "7 images: 1 new, 0 changed, 1 removed" in capsys.readouterr().out
    assert main(["search", "photos.npz", "photos/2.jpg", "--top-k", "3", "--report", "r.html"]) == 0
    assert [row[4] for row in read_csv_output(capsys)] == ["copy", "yes", "yes", "no"]


def test_index_command_does_not_overwrite_model(image_directory, model_path, capsys):
    shutil.copy(model_path, "model.npz")
    assert main(["index", "photos", "-o", "model.npz"]) == 1
    assert "not recognised as a scenerec index" in capsys.readouterr().err
    assert (image_directory.parent / "model.npz").read_bytes() == model_path.read_bytes()


@pytest.mark.parametrize(
    ("command", "protected_path"),
    [
        ("duplicates --report photos/0.jpg photos/1.jpg photos/2.jpg", "photos/0.jpg"),
        ("search photos.npz --report photos/0.jpg photos/1.jpg", "photos/0.jpg"),
        ("duplicates photos --report photos.npz", "photos.npz"),
        ("train {root} -o photos.npz", "photos.npz"),
        ("train {root} -o photos/0.jpg", "photos/0.jpg"),
    ],
)
def test_output_does_not_overwrite_other_file_type(
    image_directory, root, capsys, command, protected_path
):
    sr.ImageIndex().fit(["photos/3.jpg", "photos/4.jpg"]).save("photos.npz")
    before = (image_directory.parent / protected_path).read_bytes()
    assert main(command.format(root=root).split()) == 1
    assert f"{protected_path} is an existing" in capsys.readouterr().err
    assert (image_directory.parent / protected_path).read_bytes() == before


@pytest.mark.parametrize("command", ["search photos.npz photos/2.jpg", "duplicates photos.npz"])
def test_deleted_file_is_excluded_from_results(image_directory, capsys, command):
    main(["index", "photos", "-o", "photos.npz"])
    (image_directory / "0 <b>.png").unlink()
    assert main(command.split()) == 0
    out, err = capsys.readouterr()
    assert "<b>.png" not in out
    assert "<b>.png" in err


def test_loaded_index_with_skipped_file_can_be_updated(image_directory):
    (image_directory / "1.jpg").write_text("not an image")
    assert main(["index", "photos", "-o", "photos.npz"]) == 3
    assert len(sr.load("photos.npz").update().duplicates()) == 1
