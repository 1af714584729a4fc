"""`duplicates --move-to`, `--reference` and `--exact`, and `restore`."""

import base64
import errno
import io
import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenerec_rs.cli import moving
from scenerec_rs.datasets.synthetic import draw_scene
from scenerec_rs.datasets.tree import MOVE_MANIFEST_NAME

MOVE = "duplicates", "photos", "--move-to", "moved"
ORIGINAL, DUPLICATE = Path("photos/0.png"), Path("photos/trip/small.png")
TARGET, MANIFEST = Path("moved/trip/small.png"), Path("moved", MOVE_MANIFEST_NAME)
posix_only = pytest.mark.skipif(os.name != "posix", reason="requires POSIX links or signals")


def read_files(directory="."):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if path.name != MOVE_MANIFEST_NAME}


def list_groups(scenerec, *arguments):
    groups = json.loads(scenerec("duplicates", *arguments, "--json").out)
    return [{Path(item["path"]): (item["keep"], item["match"]) for item in g} for g in groups]


def raise_os_error(code):
    raise OSError(code, os.strerror(code))


@pytest.fixture(autouse=True)
def initial_files(scenerec):
    DUPLICATE.parent.mkdir(parents=True)
    for seed, name in enumerate(("city", "forest", "mountain")):
        draw_scene(name, np.random.default_rng(seed)).save(f"photos/{seed}.png")
    Image.open(ORIGINAL).resize((144, 108), Image.LANCZOS).save(DUPLICATE)
    return read_files()


@pytest.fixture(params=["same file system", "other file system", "no hard links"])
def file_system(request, monkeypatch):
    link = os.link

    def link_if_supported(source, target):
        if request.param == "no hard links":
            raise_os_error(errno.EPERM)
        if request.param == "other file system" and source.parent != target.parent:
            raise_os_error(errno.EXDEV)
        link(source, target)

    monkeypatch.setattr(os, "link", link_if_supported)


def test_move_and_restore_round_trip(scenerec, initial_files, file_system):
    os.utime(DUPLICATE, (1e9, 1e9))
    assert "Moved 1 file to moved" in scenerec(*MOVE).err
    assert read_files("moved") == {TARGET: initial_files[DUPLICATE]}
    assert not DUPLICATE.exists()
    assert "Moved 0 files" in scenerec(*MOVE).err
    DUPLICATE.parent.rmdir()
    os.rename("moved", "renamed")
    assert scenerec("restore", "renamed").out == "Restored 1 file.\n"
    assert read_files() == initial_files
    assert DUPLICATE.stat().st_mtime == 1e9
    assert os.listdir("renamed") == []


@pytest.mark.parametrize(
    "failure", ["disk full", "SIGINT", pytest.param("SIGTERM", marks=posix_only)]
)
def test_failure_at_each_sync_is_rolled_back(
    scenerec, initial_files, file_system, monkeypatch, failure
):
    calls, failing_call, fsync = [], None, os.fsync

    def sync_or_fail(descriptor):
        calls.append(descriptor)
        if len(calls) == failing_call:
            if failure == "disk full":
                raise_os_error(errno.ENOSPC)
            signal.raise_signal(getattr(signal, failure))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", sync_or_fail)
    scenerec(*MOVE)
    call_count = len(calls)
    scenerec("restore", "moved")
    for failing_call in range(call_count, 0, -1):  # noqa: B007
        shutil.rmtree("moved")
        calls.clear()
        scenerec(*MOVE, status={"disk full": 1, "SIGINT": 130, "SIGTERM": 143}[failure])
        assert read_files() == initial_files
    assert call_count >= 1


def test_corrupt_copy_is_detected(scenerec, initial_files, monkeypatch):
    monkeypatch.setattr(os, "link", lambda *_: raise_os_error(errno.EXDEV))
    monkeypatch.setattr(shutil, "copyfileobj", lambda source, target: target.write(source.read(9)))
    assert "SHA-256" in scenerec(*MOVE, status=3).err
    assert read_files() == initial_files


def test_target_created_in_race_is_not_overwritten(
    scenerec, initial_files, file_system, monkeypatch
):
    link = os.link

    def create_target_then_link(source, target):
        assert "trip/small.png" in MANIFEST.read_text()
        TARGET.write_bytes(b"other")
        link(source, target)

    monkeypatch.setattr(os, "link", create_target_then_link)
    scenerec(*MOVE, status=3)
    scenerec("restore", "moved", status=3)
    assert read_files() == initial_files | {TARGET: b"other"}


@pytest.mark.parametrize("function_name", ["compute_digest", "move_file"])
@pytest.mark.parametrize("changed_path", [ORIGINAL, DUPLICATE])
def test_file_changed_after_scan_is_not_moved(scenerec, monkeypatch, function_name, changed_path):
    function = getattr(moving, function_name)

    def change_file_then_call(*arguments):
        shutil.copy("photos/1.png", changed_path)
        return function(*arguments)

    monkeypatch.setattr(moving, function_name, change_file_then_call)
    assert "not moved" in scenerec(*MOVE, status=3).err
    assert DUPLICATE.exists()
    assert not TARGET.exists()


def test_existing_files_are_not_overwritten(scenerec, initial_files):
    TARGET.parent.mkdir(parents=True)
    TARGET.write_bytes(b"existing")
    assert "contains other images" in scenerec(*MOVE).err
    DUPLICATE.write_bytes(b"new")
    assert "not restored" in scenerec("restore", "moved", status=3).err
    assert DUPLICATE.read_bytes() == b"new"
    assert TARGET.with_stem("small (2)").read_bytes() == initial_files[DUPLICATE]
    DUPLICATE.unlink()
    scenerec("restore", "moved")
    assert read_files() == initial_files | {TARGET: b"existing"}


def test_truncated_manifest_line_does_not_hide_later_entries(scenerec, initial_files):
    MANIFEST.parent.mkdir()
    MANIFEST.write_text('{"path": "tr')
    scenerec(*MOVE)
    assert "invalid line 1" in scenerec("restore", "moved").err
    assert read_files() == initial_files


def test_equal_relative_paths_of_several_roots(scenerec):
    shutil.copytree("photos/trip", "backup/trip")
    scenerec("duplicates", "photos", "backup", "--move-to", "moved")
    assert set(read_files("moved")) == {
        Path("moved", root, "trip/small.png") for root in ("photos", "backup")
    }


def test_destination_inside_input_is_never_scanned(scenerec):
    scenerec("duplicates", "photos", "--move-to", "photos/moved")
    assert (
        list_groups(scenerec, "photos") == list_groups(scenerec, "photos/*.png", "photos/m*") == []
    )
    assert "with 3 images" in scenerec("index", "photos", "-o", "index.npz").out
    scenerec("index", "photos/moved", "-o", "index.npz")
    assert "already moved" in scenerec("duplicates", "index.npz", "--move-to", "a", status=1).err


@pytest.mark.parametrize("destination", [".", "photos", "photos/trip", "photos/0.png", ""])
def test_invalid_destination_is_rejected(scenerec, initial_files, destination):
    assert "error: --move-to" in scenerec(*MOVE[:-1], destination, status=1).err
    assert read_files() == initial_files


def test_missing_reference_directory_is_an_error(scenerec, initial_files):
    assert "--reference typo" in scenerec(*MOVE, "--reference", "typo", status=1).err
    assert read_files() == initial_files


def test_restore_requires_manifest(scenerec):
    assert MOVE_MANIFEST_NAME in scenerec("restore", "photos", status=1).err


@posix_only
@pytest.mark.parametrize("source", ["photos", "index.npz"])
@pytest.mark.parametrize("is_link_target", [True, False])
def test_symbolic_link_and_its_target_are_not_moved(scenerec, source, is_link_target):
    if is_link_target:
        Path("photos/link.png").symlink_to("trip/small.png")
    else:
        DUPLICATE.symlink_to(DUPLICATE.rename("outside.png").absolute())
    scenerec("index", "photos", "-o", "index.npz")
    assert "symbolic link" in scenerec("duplicates", source, "--move-to", "moved", status=3).err
    assert DUPLICATE.exists()


def test_hard_links_are_one_file(scenerec):
    os.link("photos/1.png", "photos/link.png")
    assert len(list_groups(scenerec, "photos")) == 1
    assert "with 4 images" in scenerec("index", "photos", "-o", "index.npz").out
    assert len(json.loads(scenerec("search", "index.npz", "photos", "--json").out)) == 4


@pytest.mark.parametrize(
    "name", ["#recycle", "@Recycle", "$RECYCLE.BIN", "RECYCLER", ".Trash-1000"]
)
def test_recycle_bin_is_scanned_only_if_named(scenerec, name):
    recycle_bin = Path("photos", name)
    recycle_bin.mkdir()
    ORIGINAL.rename(recycle_bin / "0.png")
    assert list_groups(scenerec, "photos") == []
    error = scenerec("duplicates", "photos", recycle_bin, "--move-to", "moved", status=3).err
    assert "is in a recycle bin" in error
    assert DUPLICATE.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="requires arbitrary bytes in file names")
def test_unusual_file_names_round_trip(scenerec):
    for name in ('a\n"b".png', "-x.png", os.fsdecode(b"\xff.png"), "n" * 251 + ".png"):
        shutil.copy(DUPLICATE, DUPLICATE.with_name(name))
    expected = read_files()
    assert "Moved 5 files" in scenerec(*MOVE, "--json").err
    scenerec("restore", "moved")
    assert read_files() == expected


@pytest.mark.parametrize("source", ["photos", "index.npz"])
def test_reference_files_are_kept(scenerec, source):
    os.mkdir("library")
    for name in ("a", "b"):
        shutil.copy("photos/1.png", f"library/{name}.png")
        draw_scene("city", np.random.default_rng(9)).save(f"library/only_{name}.png")
    scenerec("index", "photos", "-o", "index.npz")
    groups = list_groups(scenerec, source, "--reference", "library", "--move-to", "moved")
    assert len(groups) == 2
    assert set(read_files("moved")) == {Path("moved/1.png"), TARGET}
    assert len(read_files("library")) == 4


def test_file_inside_reference_directory_is_kept_even_if_hidden(scenerec):
    hidden_path = DUPLICATE.rename(DUPLICATE.with_name(".hidden.png"))
    shutil.copy("photos/1.png", DUPLICATE)
    groups = list_groups(scenerec, ORIGINAL, hidden_path, "--reference", "photos/trip")
    assert groups[0][hidden_path][0]


def test_exact_ignores_resized_copy(scenerec):
    shutil.copy("photos/1.png", "photos/twin.png")
    (group,) = list_groups(scenerec, "photos", "--exact")
    assert sorted(group.values()) == [(False, "exact"), (True, "exact")]


def test_edited_image_is_highlighted_and_not_moved(scenerec):
    image = Image.open(ORIGINAL)
    image.paste("black", (80, 60, 104, 84))
    image.paste("white", (86, 66, 98, 78))
    image.save("photos/edited.png")
    (group,) = list_groups(scenerec, *MOVE[1:], "--report", "report.html")
    assert [match for keep, match in group.values() if not keep].count("edited") == 1
    assert ORIGINAL.exists()
    assert Path("photos/edited.png").exists()
    page = Path("report.html").read_text("utf-8")
    assert page.count('class="outlined"') == page.count("<b>keep, ") == 1
    data = next(
        d for d, text in re.findall(r'base64,(.*?)".*?<b>(\w+)', page, re.S) if text == "edited"
    )
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))), int)
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1:].max(axis=2) > 120)
    assert rows.min() < 72 < rows.max()
    assert columns.min() < 92 < columns.max()
