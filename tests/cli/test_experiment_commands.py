"""The `sweep`, `reproduce` and `fetch` commands."""

import functools
import hashlib
import http.server
import json
import os
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest
import scenerec_rs as sr
from PIL import Image
from scenerec_rs.encoders.sampling import SampleBudget
from scenerec_rs.experiments import references, reproduce
from scenerec_rs.model import training

FAST_OPTIONS = ["--words", "8", "--samples", "50"]


@pytest.mark.parametrize(
    ("setting", "values", "expected"),
    [
        ("lambda", ["1e-3", "1"], {"learn": 2, "extract_training_features": 2}),
        ("sigma", ["10", "100"], {"learn": 2, "extract_training_features": 4}),
        ("words", ["4", "16"], {"learn": 4, "extract_training_features": 4}),
    ],
)
def test_a_sweep_repeats_no_stage_and_reads_no_test_image(
    scenerec, root, monkeypatch, setting, values, expected
):
    calls = Counter()

    def count_calls(owner, name):
        original = getattr(owner, name)

        def call_and_count(*arguments, **options):
            calls[name] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, call_and_count)

    count_calls(sr.BagOfWords, "learn")
    count_calls(training, "extract_training_features")
    shutil.copytree(root, "photos")
    Path("photos/test/city/0.jpg").write_bytes(b"")
    result = json.loads(
        scenerec("sweep", "photos", setting, *values, *FAST_OPTIONS, "--seeds", "2", "--json").out
    )
    assert calls == expected
    assert [len(row["scores"]) for row in result["rows"]] == [2, 2]
    assert Image.open("sweep.png").width > 300


def test_a_sweep_on_the_test_set_equals_run(scenerec, root):
    swept = json.loads(
        scenerec("sweep", root, "k", "3", *FAST_OPTIONS, "--seeds", "1", "--test", "--json").out
    )
    direct = json.loads(
        scenerec("run", root, "--method", "bow", "--k", "3", *FAST_OPTIONS, "--json").out
    )
    assert swept["rows"][0]["mean"] == direct["mean_class_accuracy"]


def test_a_test_set_sweep_reports_accuracy_without_duplicates(scenerec, root):
    shutil.copytree(root, "photos")
    for number in range(4):
        Image.open(f"photos/train/city/{number}.jpg").save(
            f"photos/test/coast/duplicate{number}.jpg"
        )
    command = "sweep", "photos", "k", "1", "--method", "tiny", "--seeds", "1", "--test"
    row = json.loads(scenerec(*command, "--json").out)["rows"][0]
    direct = json.loads(scenerec("run", "photos", "--method", "tiny", "--k", "1", "--json").out)
    assert row["without_duplicates"] == direct["without_duplicates"]["mean_class_accuracy"]
    assert row["without_duplicates"] > row["mean"]
    assert "without duplicates" in scenerec(*command).out


def test_reproduce_runs_every_method_and_shows_shortfalls(scenerec, root, monkeypatch):
    monkeypatch.setattr(reproduce, "_PYRAMID_SPLITS", 2)
    monkeypatch.setattr(sr.BagOfWords, "_SAMPLE_BUDGET", SampleBudget(9000, 50))
    monkeypatch.delitem(references.COURSE_SWEEPS[2].references, 5000)
    monkeypatch.setattr(reproduce, "PYRAMID", references.PYRAMID._replace(reference=1.5))
    text = scenerec("reproduce", root, "--seeds", "1").out
    assert all(
        case.title in text for case in [*references.COURSE_METHODS, *references.COURSE_SWEEPS]
    )
    assert "**short by 0." in next(line for line in text.splitlines() if "| 1.5 |" in line)
    assert sorted(os.listdir("reproduction")) == ["README.md", "sweeps.png"]
    assert all(k.matches(Path("reproduction", n)) for n, k in reproduce.OUTPUT_KINDS.items())
    rows = {line.split(" | ")[0][2:]: line.split(" | ") for line in text.splitlines()}
    assert rows["500 words, 5-NN"][3]
    assert not rows["Fisher vector, SVM"][3]
    assert rows["Vocabulary size, 5-NN"][2:] == ["Euclidean", "L1 |"]
    assert (rows["500"][1], rows["1000"][1]) == ("0.529", "0.605 †")


def test_fetch_verifies_the_checksum_and_extracts(scenerec, root, tmp_path, monkeypatch):
    archive = Path(shutil.make_archive("served/scenes", "zip", root / "train"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/scenes.zip"
        monkeypatch.setattr("scenerec_rs.datasets.fetch.SCENE15_URL", url)
        monkeypatch.setattr("scenerec_rs.datasets.fetch.SCENE15_ARCHIVE_URL", f"{url}.gone")
        assert "does not match" in scenerec("fetch", "scene15", status=1).err
        assert "404" in scenerec("fetch", "scene15", "--url", f"{url}x", status=1).err
        assert os.listdir() == ["served"]
        monkeypatch.setattr(
            "scenerec_rs.datasets.fetch.SCENE15_CHECKSUM",
            f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}",
        )
        scenerec("fetch", "scene15")
        monkeypatch.setattr("scenerec_rs.datasets.fetch.SCENE15_URL", f"{url}.gone")
        monkeypatch.setattr("scenerec_rs.datasets.fetch.SCENE15_ARCHIVE_URL", url)
        scenerec("fetch", "scene15", "-o", "archived")
        assert sorted(os.listdir("archived")) == sorted(os.listdir("scene15"))
        server.shutdown()
    assert len(sr.load_dataset(tmp_path / "scene15").classes) == 5
