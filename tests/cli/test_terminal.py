"""Progress bars, tables and escaping in terminal output."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import posix_only
from scenerec_rs.cli.output import print_table

FAST_OPTIONS = ["--words", "8", "--samples", "50"]


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


@posix_only
def test_progress_shows_on_a_terminal(root):
    reader, terminal = os.openpty()
    command = [sys.executable, "-m", "scenerec_rs", "run", root, "--method", "tiny", "--json"]
    process = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    assert "accuracy" in json.loads(process.stdout)
    assert b"Encoding" in os.read(reader, 4096)


CONTROLS, ESCAPED_CONTROLS = "\x1b[2J\r\n\x7f\x9b\u202e", r"\x1b[2J\r\n\x7f\x9b\u202e"


@posix_only
def test_control_characters_are_escaped_except_in_data(scenerec, root, monkeypatch):
    shutil.copytree(root / "train", "photos")
    label = f"a{CONTROLS}b"
    os.rename("photos/city", f"photos/{label}")
    Path(f"photos/{label}/bad.jpg").write_text("not an image")
    image = f"photos/{label}/0.jpg"
    outputs = [
        scenerec("train", "photos", "-o", "m.npz", *FAST_OPTIONS, "--test-fraction", 0, status=3),
        scenerec("run", "photos", "--method", "tiny", status=3),
        scenerec("explain", "m.npz", image, "-o", "heat.png"),
        scenerec("words", "m.npz", "photos", "-o", "words.png", status=3),
        scenerec("predict", label, image, status=1),
        scenerec("demo", label, status=2),
    ]
    assert parse_csv(scenerec("predict", "m.npz", image).out)[1][:2] == [image, label]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert json.loads(scenerec("predict", "m.npz", image, "--json").out)[0]["label"] == label
    outputs.append(scenerec("predict", "m.npz", image))
    for output in outputs:
        assert ESCAPED_CONTROLS in output.out + output.err
        assert (output.out + output.err).replace("\n", "").isprintable()


@pytest.mark.parametrize("variable", ["COLUMNS=20", "FORCE_COLOR=1", "TERM=dumb"])
def test_table_cells_are_literal_and_never_wrapped(capsys, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    names = ["[bold]x[/bold] :smile: [/]", "long name " * 50 + "end", f" a{CONTROLS}"]
    print_table([[name, 10**index] for index, name in enumerate(names)])
    names[2] = f" a{ESCAPED_CONTROLS}"
    expected = [f"{name:503}  {10**index:3}" for index, name in enumerate(names)]
    assert capsys.readouterr().out.splitlines() == expected


def test_table_columns_align_wide_characters(capsys):
    print_table([["森林", 1, 2], ["city", 10, 3]], padding=1)
    assert capsys.readouterr().out == "森林  1 2\ncity 10 3\n"
