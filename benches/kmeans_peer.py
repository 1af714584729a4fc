"""SuperKMeans in a subprocess of its Python 3.13 environment, which runs this file as a script."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np

PEER_PYTHON = Path(__file__).resolve().parent.parent / "build/kmeans-venv/bin/python"


@contextmanager
def start_kmeans_peer(points, directory):
    """Yield a function that trains once. It excludes process start-up and loading `points`."""
    np.save(directory / "points.npy", points)
    command = [PEER_PYTHON, __file__, directory / "points.npy"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def train():
            process.stdin.write(b"\n")
            process.stdin.flush()
            assert process.stdout.readline().strip() == b"trained"

        train()
        yield train


def serve_requests(path):
    from superkmeans import SuperKMeans

    points = np.load(path)
    no_sampling = {"sampling_fraction": 1.0, "max_points_per_cluster": len(points)}
    for _ in sys.stdin:
        SuperKMeans(800, 128, True, iters_refinement=6, n_threads=2, **no_sampling).train(points)
        print("trained", flush=True)


if __name__ == "__main__":
    serve_requests(sys.argv[1])
