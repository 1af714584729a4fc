"""An output has one writer, and replaces only an earlier output of its kind."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import make_python_command, posix_only
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from scenerec_rs._base.files import lock_output, make_input_guard, write_atomically
from scenerec_rs.cli import main


@pytest.fixture(autouse=True)
def _change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_second_writer_is_rejected_and_the_lock_file_is_removed(data, model):
    with lock_output("f.npy"), ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            with pytest.raises(OSError, match="another run is writing it"):
                pool.submit(
                    sr.encode, data.test.paths, model, out=Path("f.npy").absolute()
                ).result()
    with pytest.raises(KeyError), lock_output("f.npy"):
        raise KeyError
    assert os.listdir() == []


def test_a_lock_is_released_when_its_process_is_killed():
    code = """
        from scenerec_rs._base.files import lock_output
        with lock_output("f.npy"):
            print(flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(make_python_command(code), **pipes) as process:
        process.stdout.readline()
        with pytest.raises(OSError, match="another run"), lock_output("f.npy"):
            pass
        process.kill()
    with lock_output("f.npy"):
        pass
    assert os.listdir() == []


def test_features_and_path_table_come_from_one_run(data, model_path, monkeypatch):
    command, statuses, replace = ["encode", "-o", "f.npy", str(model_path)], [], os.replace

    def start_second_run(source, target):
        if str(target).endswith(".csv"):
            statuses.append(main([*command, *data.test.paths[:2]]))
        replace(source, target)

    monkeypatch.setattr(os, "replace", start_second_run)
    assert main([*command, data.test.paths[0]]) == 0
    assert (statuses, len(np.load("f.npy"))) == ([1], 1)
    assert sorted(os.listdir()) == ["f.npy", "f.paths.csv"]


@posix_only
def test_the_input_guard_detects_links_and_open_files(data, photo):
    shutil.copy(data.test.paths[0], "a.jpg")
    os.link("a.jpg", "hard.jpg")
    os.symlink("a.jpg", "soft.jpg")
    guard = make_input_guard("new.npy", "a.jpg")
    with open("a.jpg", "rb") as file, Image.open("soft.jpg") as image:
        for source in ("./a.jpg", Path("hard.jpg"), "soft.jpg", file, image):
            with pytest.raises(ValueError, match=r"a\.jpg is an input too"):
                guard(source)
    for source in (data.test.paths[0], "new.npy", "\0", b"a.jpg", photo, Image.fromarray(photo)):
        guard(source)


def test_encode_does_not_replace_an_input(data, model):
    expected = Path(shutil.copy(data.test.paths[0], "a.jpg")).read_bytes()
    with pytest.raises(ValueError, match="is an input too"):
        sr.encode(iter([*data.test.paths, "a.jpg"]), model, out="a.jpg")
    assert Path("a.jpg").read_bytes() == expected


@posix_only
@pytest.mark.parametrize(
    "arguments",
    [
        "train photos -o photos/city/0.jpg",
        "train labels.csv -o photos/city/0.jpg",
        "train labels.csv -o labels.csv",
        "train linked -o photos/city/0.jpg",
        "train tabled -o labels.csv",
        "run linked --report photos/city/0.jpg",
        "evaluate m.npz labels.csv --report photos/city/0.jpg",
        "evaluate m.npz photos --report m.npz",
        "sweep labels.csv words 4 --plot photos/city/0.jpg",
        "reproduce labels.csv -o results",
        "encode m.npz linked -o photos/city/0.jpg",
        "encode m.npz photos/*/0.jpg -o photos/city/0.jpg",
        "encode m.npz photos -o f.npy",
        "explain m.npz linked/city/0.jpg -o photos/city/0.jpg",
        "words m.npz linked -o photos/city/0.jpg",
    ],
)
def test_no_command_replaces_an_input(root, model_path, capsys, arguments):
    shutil.copytree(root / "train", "photos")
    shutil.copy(model_path, "m.npz")
    images = list(Path("photos").glob("*/*"))
    Path("labels.csv").write_text(
        "file,label\n" + "".join(f"{p},{p.parent.name}\n" for p in images)
    )
    for directory in ("linked", "tabled", "results"):
        os.mkdir(directory)
    for name in os.listdir("photos"):
        os.symlink(f"../photos/{name}", f"linked/{name}")
    os.symlink("../photos", "tabled/photos")
    os.symlink("../labels.csv", "tabled/labels.csv")
    os.symlink("../photos/city/0.jpg", "results/sweeps.png")
    os.link("m.npz", "f.paths.csv")
    assert main([*arguments.split(), "--force"]) == 1
    assert "is an input too" in capsys.readouterr().err


SWEEP = "sweep {root} k 1 --method tiny --seeds 1 --plot"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train {root} --method tiny -o out", "out"),
        ("run {root} --method tiny --report out.CR2", "out.CR2"),
        ("evaluate {model} {root} --report out.html", "out.html"),
        ("duplicates {root}/test/city --report out.html", "out.html"),
        ("index {root}/test/city -o out.npz", "out.npz"),
        *(
            ("encode {model} {image} -o out.npy", f"out.{suffix}")
            for suffix in ("npy", "paths.csv", "npy.partial", "npy.journal")
        ),
        ("explain {model} {image} -o out.jpg", "out.jpg"),
        ("words {model} {image} -o out.png", "out.png"),
        ("map {model} {image} --stride 64 --window 64 -o out.tif", "out.tif"),
        *((f"{SWEEP} out.{suffix}", f"out.{suffix}") for suffix in ("png", "jpg", "pdf", "svg")),
    ],
)
def test_only_an_earlier_output_is_replaced_without_force(
    scenerec, root, data, model_path, command, name
):
    values = {"root": root, "model": model_path, "image": data.test.paths[0]}
    arguments = [word.format(**values) for word in command.split()]
    expected = Path(shutil.copy(data.test.paths[1], name)).read_bytes()
    assert "pass --force" in scenerec(*arguments, status=1).err
    assert (os.listdir(), Path(name).read_bytes()) == ([name], expected)
    scenerec(*arguments, "--force")
    scenerec(*arguments)
    Path(name).write_bytes(b"")
    if name != "out.paths.csv":
        scenerec(*arguments)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("name", ["README.md", "sweeps.png"])
def test_reproduce_keeps_unrecognised_files(scenerec, root, name):
    Path(name).write_text("# My project")
    assert f"{name} is an existing" in scenerec("reproduce", root, "-o", ".", status=1).err


@pytest.mark.parametrize("name", ["out.png", "out.jpg"])
def test_an_edited_image_or_another_output_kind_is_not_replaced(scenerec, model_path, data, name):
    arguments = model_path, data.test.paths[0], "-o", name
    scenerec("explain", *arguments)
    assert "word sheet" in scenerec("words", *arguments, status=1).err
    with Image.open(name) as image:
        comment, edited = image.info.get("comment") or image.info["Comment"], image.rotate(90)
    metadata = PngInfo()
    metadata.add_text("Comment", comment)
    edited.save(name, comment=comment, pnginfo=metadata)
    assert "heat map" in scenerec("explain", *arguments, status=1).err


def test_a_report_without_the_generator_tag_is_replaced(scenerec, data):
    arguments = "duplicates", *data.test.paths[:2], "--report", "r.html"
    scenerec(*arguments)
    expected = Path("r.html").read_bytes()
    Path("r.html").write_bytes(expected.replace(b'name="generator"', b""))
    scenerec(*arguments)
    assert Path("r.html").read_bytes() == expected


def test_a_rerun_removes_the_files_of_a_killed_writer(model):
    code = """
        from scenerec_rs._base.files import write_atomically
        with write_atomically("m.npz"):
            print(flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(make_python_command(code), **pipes) as writer:
        writer.stdout.readline()
        writer.kill()
    assert ".m.npz.partial" in os.listdir()
    model.save("m.npz")
    assert os.listdir() == ["m.npz"]


def test_concurrent_writers_do_not_share_a_temporary_file():
    name = "x" * 250 if os.name == "posix" else "x"

    def write_bytes(value):
        with write_atomically(name) as file:
            file.write(bytes([value]) * 100_000)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_bytes, range(12)))
    assert (os.listdir(), len(set(Path(name).read_bytes()))) == ([name], 1)
