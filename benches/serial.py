"""The serial fraction of `fit`, `predict`, indexing and mapping: python benches/serial.py DATA

The Karp-Flatt metric is (1/S - 1/p) / (1 - 1/p), for a speedup S on p threads. It also counts
contention for caches, memory and SMT siblings as serial time. So a perfectly parallel control runs
the same single-threaded call in p processes at once, and the corrected fraction replaces p with the
control's speedup. A second estimate uses the idle time of the run on p threads: if all idle time is
serial work, the fraction is (p * wall / CPU - 1) / (p - 1).

Each time is the minimum over interleaved rounds, in warm processes. Run it on an idle machine.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

import scenerec_rs as sr
from dataset_names import subsample
from markdown_table import print_header, print_row
from mosaics import TILE_SIZE, write_mosaic
from threadpoolctl import threadpool_limits

TARGETS = {"fit": "15%", "predict": "5%", "index": "", "map": ""}
# As the speedup of the control approaches 1, the corrected fraction becomes noise.
MIN_CONTROL_SPEEDUP = 1.2
_worker_state = {}


def measure_call(name, thread_count, model, images, raster):
    """Return the wall time and the CPU time of one call, in seconds."""
    model.set_params(n_jobs=thread_count)
    output = raster.with_name(f"map-{os.getpid()}.tif")
    call = {
        "fit": lambda: sr.SceneClassifier(n_jobs=thread_count).fit(images.paths, images.labels),
        "predict": lambda: model.predict(images.paths * 3),
        "index": lambda: sr.ImageIndex(n_jobs=thread_count).fit(images.paths),
        "map": lambda: sr.classify_raster(model, raster, output, TILE_SIZE),
    }[name]
    with threadpool_limits(thread_count):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        call()
        return time.perf_counter() - wall_start, time.process_time() - cpu_start


def initialize_worker(barrier, inputs):
    _worker_state.update(barrier=barrier, inputs=inputs)


def measure_control_call(name):
    # The barrier gives each process one call, and starts all calls at once.
    _worker_state["barrier"].wait()
    return measure_call(name, 1, *_worker_state["inputs"])[0]


def compute_serial_fraction(speedup, max_speedup):
    return (1 / speedup - 1 / max_speedup) / (1 - 1 / max_speedup)


def report_call(name, inputs, pool, thread_count, round_count):
    rounds = [
        (
            measure_call(name, 1, *inputs)[0],
            measure_call(name, thread_count, *inputs),
            mean(pool.map(measure_control_call, [name] * thread_count)),
        )
        for _ in range(round_count)
    ]
    single, (parallel, cpu_seconds), control = map(min, zip(*rounds, strict=True))
    speedup, control_speedup = single / parallel, thread_count * single / control
    fractions = [
        compute_serial_fraction(speedup, thread_count),
        compute_serial_fraction(control_speedup, thread_count),
        compute_serial_fraction(speedup, control_speedup),
        compute_serial_fraction(cpu_seconds / parallel, thread_count),
    ]
    cells = [f"{value:.2f}" for value in (single, speedup, control_speedup)]
    cells += [f"{value:.1%}" for value in fractions]
    if control_speedup < MIN_CONTROL_SPEEDUP:
        cells[-2:] = ["cores busy"] * 2
    print_row(f"`{name}`", *cells, TARGETS[name])


def main(options):
    data = sr.load_dataset(options.data, group_copies=False)
    images = subsample(data.train, options.images)
    model = sr.SceneClassifier().fit(images.paths, images.labels)
    print_header(
        f"{options.threads} threads; {len(images)} images; a raster of side {options.side}.",
        *["call", "1 thread, s", "speedup", "control's speedup", "Karp-Flatt"],
        *["control's Karp-Flatt", "corrected", "from idle time", "target"],
    )
    with tempfile.TemporaryDirectory() as directory:
        raster = Path(directory, "mosaic.tif")
        write_mosaic(raster, images.paths, options.side, tiled=True)
        inputs = model, images, raster
        arguments = multiprocessing.Barrier(options.threads), inputs
        with ProcessPoolExecutor(options.threads, None, initialize_worker, arguments) as pool:
            for name in options.only:
                report_call(name, inputs, pool, options.threads, options.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset directory")
    parser.add_argument("--images", type=int, default=600, help="the maximum image count")
    parser.add_argument("--side", type=int, default=4096, help="the raster's side in pixels")
    parser.add_argument("--threads", type=int, default=2, choices=range(2, 257), metavar="N")
    parser.add_argument("--rounds", type=int, default=3, help="the first includes the warm-up")
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=TARGETS)
    main(parser.parse_args())
