"""File type checks that recognise earlier outputs. Those for maps are in `maps.output_kinds`."""

import csv
import json
import zipfile
from pathlib import Path

import numpy as np

from .._base.outputs import OutputKind, read_prefix
from ..storage.archive import FORMAT, is_index_file

PATH_TABLE_HEADER = b"path,skipped\n"
# The second is the start of report.css, which reports without a generator tag also have.
_REPORT_SIGNATURES = (
    b'<meta name="generator" content="scenerec">',
    b"</title>\n<style>body { font: 15px/1.45 system-ui, sans-serif; color: #1d2430;",
)


def _is_report(path: Path) -> bool:
    prefix = read_prefix(path).lstrip()
    return prefix.startswith(b"<!doctype html>") and any(s in prefix for s in _REPORT_SIGNATURES)


def _is_model(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive, archive.open("header.npy") as file:
        header = json.loads(np.lib.format.read_array(file).tobytes())
    return (header["format"], header["type"]) == (FORMAT, "SceneClassifier")


def get_path_table_name(feature_path: str) -> str:
    return f"{feature_path.removesuffix('.npy')}.paths.csv"


def _is_path_table(path: Path) -> bool:
    return read_prefix(path).startswith(PATH_TABLE_HEADER)


def _is_feature_matrix(path: Path) -> bool:
    """The NPY format has no metadata, so the evidence is a path table with the same row count."""
    table_path = Path(get_path_table_name(str(path)))
    if not table_path.is_file() or not _is_path_table(table_path):
        return False
    with table_path.open(encoding="latin-1", newline="") as file:
        row_count = sum(1 for _ in csv.reader(file)) - 1
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return dtype == np.float32 and shape[:-1] == (row_count,)


REPORT = OutputKind("a scenerec report", _is_report)
MODEL = OutputKind("a scenerec model", _is_model)
INDEX = OutputKind("a scenerec index", is_index_file)
FEATURE_MATRIX = OutputKind("scenerec features with their .paths.csv", _is_feature_matrix)
PATH_TABLE = OutputKind("a scenerec path table", _is_path_table)
