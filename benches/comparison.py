"""Decorators that parametrise a benchmark over implementations and inputs."""

import subprocess
import sys

import pytest
from scenerec_rs import _core

# A baseline that is this package with n_jobs=1.
SINGLE_THREADED = "one thread"


def get_target(avx512, avx2):
    """Select the target for the instruction set in use, on which speedups depend."""
    return avx512 if _core.get_instruction_set() == "avx512" else avx2


def compare(*peers, target=1, mean_target=None, threads=1, rounds=2):
    """Run a benchmark with `implementation` set to "ours" and to each of `peers`.

    Each is timed for about a second, and at least `rounds` times; `rounds=1` skips the warm-up.
    `target` is the minimum speedup of every case, and `mean_target` of their geometric mean.
    """

    def decorate(test):
        marked = pytest.mark.compare(
            target=target, mean_target=mean_target, threads=threads, rounds=rounds
        )(test)
        return pytest.mark.parametrize("implementation", ["ours", *peers])(marked)

    return decorate


def grid(**axes):
    """Run a benchmark at every combination of the values."""

    def decorate(test):
        for name, values in axes.items():
            test = pytest.mark.parametrize(name, values, ids=str)(test)
        return test

    return decorate


def run_python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
