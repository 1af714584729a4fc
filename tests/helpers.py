import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

posix_only = pytest.mark.skipif(
    os.name != "posix", reason="requires signals, fork or resource limits"
)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux resource limits")


def compute_cosine(a, b):
    a, b = np.ravel(a).astype(float), np.ravel(b).astype(float)
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def make_python_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments, **options):
    """Run `code` in a subprocess, assert that it succeeds, and return its stdout."""
    process = subprocess.run(
        make_python_command(code, *arguments),
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


CLASSES = [f"{label}/{number}.jpg" for label in ("a", "b") for number in range(4)]


def touch_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def prefix_paths(directory, names=CLASSES):
    return [f"{directory}/{name}" for name in names]
