"""Fixtures that time each implementation, and the summary table of speedups."""

import os
import runpy
import time
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import network
import numpy as np
import pytest
import ratios
import scenerec_rs as sr
from comparison import SINGLE_THREADED
from scenerec_rs.datasets.synthetic import write_dataset
from threadpoolctl import threadpool_limits

SECONDS_PER_IMPLEMENTATION = float(os.environ.get("SCENEREC_BENCH_SECONDS", "1"))
RESULTS = defaultdict(dict)


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "compare: a comparison with peer libraries; see comparison.py"
    )


def pytest_collection_modifyitems(config, items):
    """Without real data every dataset is the same synthetic one, so keep each case's first."""
    if config.getoption("benchmark_disable") or "SCENEREC_DATA" not in os.environ:
        cases = {}
        for item in items:
            parameters = item.callspec.params | {"dataset_name": None}
            cases.setdefault((item.path, item.originalname, repr(parameters)), item)
        items[:] = cases.values()


@pytest.fixture
def measure(benchmark, request, implementation):
    """`measure(function, *arguments, **options)` times the call and returns its result."""
    comparison = request.node.get_closest_marker("compare").kwargs
    parameters = [
        f"{key}={value}"
        for key, value in request.node.callspec.params.items()
        if key != "implementation"
    ]
    title = request.node.originalname.removeprefix("test_")
    benchmark.group = " ".join([title, *sorted(parameters)])
    key = ratios.Case(
        title,
        benchmark.group,
        comparison["threads"],
        comparison["target"],
        comparison["mean_target"],
    )

    def run(function, *arguments, **options):
        with threadpool_limits(1 if implementation == SINGLE_THREADED else comparison["threads"]):
            if benchmark.disabled:
                return benchmark(function, *arguments, **options)
            rounds = comparison["rounds"]
            if rounds > 1:
                start = time.perf_counter()
                function(*arguments, **options)
                rounds = int(
                    np.clip(SECONDS_PER_IMPLEMENTATION / (time.perf_counter() - start), rounds, 300)
                )
            result = benchmark.pedantic(function, arguments, options, rounds=rounds)
        RESULTS[key][implementation] = benchmark.stats["min"]
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    if RESULTS:
        for line in ratios.format_table(RESULTS):
            terminalreporter.write_line(line)


@pytest.fixture(scope="session")
def is_timed(request):
    """False with --benchmark-disable, a smoke test that uses small inputs."""
    return not request.config.getoption("benchmark_disable")


@pytest.fixture(scope="session")
def root(tmp_path_factory, is_timed):
    if "SCENEREC_DATA" in os.environ and is_timed:
        return Path(os.environ["SCENEREC_DATA"], "scene15")
    directory = tmp_path_factory.mktemp("scenes")
    write_dataset(directory, 300 if is_timed else 8)
    return directory


@pytest.fixture(scope="session")
def data(root):
    return sr.load_dataset(root)


@pytest.fixture(scope="session")
def dataset(data, is_timed):
    """Map a name to its dataset, or to the synthetic one if SCENEREC_DATA is unset."""
    if "SCENEREC_DATA" in os.environ and is_timed:
        return cache(lambda name: sr.load_dataset(Path(os.environ["SCENEREC_DATA"], name)))
    return lambda name: data


@pytest.fixture(scope="session")
def make_network(is_timed):
    return partial(network.Network, use_stub=not is_timed)


@pytest.fixture(scope="session")
def backbone_path(is_timed, tmp_path_factory):
    """The exported network or, in an untimed run, the test suite's ONNX graph."""
    if is_timed:
        return network.MODEL_PATH
    path = tmp_path_factory.mktemp("backbone") / "tiny.onnx"
    runpy.run_path(Path(__file__).parent.parent / "tests/tiny_onnx.py")["write_tiny_backbone"](path)
    return path


@pytest.fixture(scope="session")
def files(data):
    return data.test.paths[:: 1 + len(data.test) // 300]


@pytest.fixture(scope="session")
def image(data):
    """A greyscale image of shape (256, 256)."""
    images = map(sr.read_image, data.test.paths[len(data.test) // 3 :])
    pixels = next((candidate for candidate in images if candidate.shape == (256, 256)), None)
    if pixels is None:
        pixels = np.pad(sr.read_image(data.test.paths[0]), (0, 256), "symmetric")[:256, :256]
    return np.ascontiguousarray(pixels)


@pytest.fixture(scope="session")
def descriptors(image):
    return sr.dense_sift(image)[1]


@pytest.fixture(scope="session")
def sample(data, is_timed):
    """150,000 SIFT descriptors as float32."""
    random, count_per_image = (
        np.random.default_rng(0),
        (150_000 if is_timed else 6000) // len(data.train),
    )
    samples = [
        random.choice(sr.dense_sift(path)[1], count_per_image, replace=False)
        for path in data.train.paths
    ]
    return np.vstack(samples).astype(np.float32)


@pytest.fixture(scope="session")
def vocabularies(sample):
    class Vocabularies(dict):
        def __missing__(self, size):
            return self.setdefault(size, sr.kmeans(sample, size))

    return Vocabularies()


@pytest.fixture(scope="session")
def project_to_64(sample):
    """Projects SIFT onto its first 64 principal axes."""
    mean, axes = sample.mean(0), np.linalg.eigh(np.cov(sample[::10].T))[1][:, :63:-1].astype("f")
    return lambda points: (points - mean) @ axes


@pytest.fixture(scope="session")
def model(data):
    return sr.SceneClassifier().fit(data.train.paths, data.train.labels)
