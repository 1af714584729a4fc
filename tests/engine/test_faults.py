"""Fault injection: signals, full disks, forks, threads and resource limits."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import linux_only, make_python_command, posix_only, run_python

# Uninterrupted, each would run for minutes at least.
LONG_CALLS = {
    "kmeans": "sr.kmeans(points, 30_000, tol=0, max_iter=10**6)",
    "gmm": "sr.fit_gmm(points, 64, tol=0, max_iter=10**6)",
    "query": "sr.Codebook(points, 'kdtree').query(points + 0.5)",
    "encode": "sr.encode(itertools.repeat(image[:99, :99]), points[:900], out=sys.argv[1])",
    "one image": "sr.encode(image, points)",
    "libsvm": "sr.Svm(1e9, n_jobs=1).fit(points[:4000, :50], points[:4000, 50] > 0.5)",
    "several images": "sr.encode([image] * 9, points)",
}


@posix_only
@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(tmp_path, call):
    """Measures CPU time from the signal to exit, which does not depend on the machine's load."""
    code = f"""
        import atexit, itertools, os, signal, sys, threading, time, numpy as np, scenerec_rs as sr
        signal.signal(signal.SIGINT, signal.default_int_handler)
        random = np.random.default_rng(0)
        points, image = random.random((200_000, 128), "f"), random.random((4000, 4000), "f")
        sr.encode(image[:99, :99], points[:9]), sr.Svm, sr.kmeans, sr.fit_gmm, sr.Codebook

        def interrupt_after(cpu_seconds):
            deadline = time.process_time() + cpu_seconds
            while (signal_time := time.process_time()) < deadline:
                time.sleep(0.01)
            atexit.register(lambda: print(time.process_time() - signal_time))
            os.kill(os.getpid(), signal.SIGINT)

        try:
            threading.Thread(target=interrupt_after, args=[1], daemon=True).start()
            {LONG_CALLS[call]}
        except KeyboardInterrupt:
            print("interrupted")
    """
    status, cpu_seconds = run_python(code, tmp_path / "f.npy").split()
    assert status == "interrupted"
    # The documented bound is 1 s, in which each thread can use at most 1 s of CPU time.
    assert float(cpu_seconds) < (1 if call == "libsvm" else os.process_cpu_count())
    assert not (tmp_path / "f.npy").exists()


@posix_only
def test_a_killed_command_resumes_to_the_same_file(model, model_path, root, tmp_path):
    arguments = ["encode", model_path, *[root] * 40, "-o", tmp_path / "f.npy"]
    code = "import sys, scenerec_rs.cli; sys.exit(scenerec_rs.cli.main())"
    with subprocess.Popen(make_python_command(code, *arguments)) as child:
        journal = tmp_path / "f.npy.journal"
        while child.poll() is None and not (journal.exists() and journal.stat().st_size):
            time.sleep(0.002)
        child.kill()
    assert not (tmp_path / "f.npy").exists()
    run_python(code, *arguments)
    expected = sr.encode(sorted(root.rglob("*.jpg")), model)
    np.testing.assert_array_equal(np.load(tmp_path / "f.npy"), np.tile(expected, (40, 1)))


@posix_only
@pytest.mark.parametrize(
    "write", ["model.save(target)", "sr.encode([sys.argv[3]] * 50, model, out=target)"]
)
def test_a_full_disk_preserves_the_existing_file(model_path, data, tmp_path, write):
    (tmp_path / "old").write_text("original")
    code = f"""
        import resource, sys, scenerec_rs as sr
        model, target = sr.load(sys.argv[1]), sys.argv[2]
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        try:
            {write}
        except OSError as error:
            print(error.filename)
    """
    assert run_python(code, model_path, tmp_path / "old", data.test.paths[0]).strip() == str(
        tmp_path / "old"
    )
    assert (tmp_path / "old").read_text() == "original"
    assert not list(tmp_path.glob(".*"))


@posix_only
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes(model_path, root, tmp_path, method):
    (tmp_path / "script.py").write_text(f"""
import multiprocessing, numpy as np, scenerec_rs as sr

def compute_results(_):
    points = np.random.default_rng(0).random((20_000, 8))
    images = sr.load_dataset({str(root)!r}).test.paths
    model = sr.load({str(model_path)!r})
    return sr.kmeans(points, 9, n_jobs=3).tolist(), model.predict_proba(images).tolist()

if __name__ == "__main__":
    expected = compute_results(0)
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        print(pool.map(compute_results, range(2)) == [expected] * 2)
""")
    assert (
        run_python(
            "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')",
            tmp_path / "script.py",
        )
        == "True\n"
    )


def test_threads_share_one_model(model_path, model, data):
    shared = sr.load(model_path)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(shared.predict_proba, [data.test.paths] * 12))
    assert (np.array(results) == model.predict_proba(data.test.paths)).all()


CALLS_EXCEEDING_A_LIMIT = {
    "pixels": "sr.read_image(np.broadcast_to(0.5, (20_000, 20_000)))",
    "pixels in a JPEG": "sr.read_image(make_jpeg_with_declared_side(60_000))",
    "descriptors": "sr.dense_sift(np.zeros((6000, 6000), np.uint8), step=1)",
    "scratch": "sr.dense_sift(np.zeros((1600, 16_000), np.uint8), 1, 400, 'gaussian')",
    "bin size": "sr.dense_sift(image, bin_size=10**9)",
    "width": "sr.Codebook(np.zeros((2, 10_000)))",
    "words": "sr.BagOfWords(10**9).fit(image)",
    "clusters": "sr.kmeans(image, 10**9)",
    "neighbours": "sr.Codebook(column).query(column, 10**5)",
    "trees": "sr.Codebook(image, 'kdtree', n_trees=10**9, max_comparisons=1)",
    "features": "sr.FisherVector(10**5).fit(image)",
    "regions": "sr.BagOfWords(layout=[(10**5, 10**5)]).fit(image)",
    "tiny image": "sr.encode(image, sr.TinyImage(10**6))",
    "kernel samples": "sr.Svm(kernel='chi2').fit(column, np.arange(10**5) % 2)",
    "model file": "sr.load(make_archive_with_declared_size(1 << 40))",
}


@linux_only
def test_oversized_input_is_rejected_within_memory_and_cpu_limits(tmp_path):
    code = f"""
        import io, resource, zipfile, numpy as np, PIL.Image, scenerec_rs as sr

        def make_jpeg_with_declared_side(side):
            file = io.BytesIO()
            PIL.Image.new("L", (17, 17)).save(file, "JPEG")
            return io.BytesIO(file.getvalue().replace(b"\\0\\x11" * 2, side.to_bytes(2) * 2, 1))

        def make_archive_with_declared_size(size):
            with zipfile.ZipFile("huge.npz", "w") as archive:
                archive.writestr("header.npy", "")
                archive.filelist[0].file_size = size
            return "huge.npz"

        image, column = np.eye(64), np.arange(1e5)[:, None]
        sr.load, sr.BagOfWords(2).fit(image)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        for name, call in {CALLS_EXCEEDING_A_LIMIT!r}.items():
            try:
                eval(call)
            except ValueError as error:
                print(name, "limit" in str(error) or error)
    """
    assert run_python(code, cwd=tmp_path).splitlines() == [
        f"{name} True" for name in CALLS_EXCEEDING_A_LIMIT
    ]


@posix_only
def test_ctrl_c_does_not_wait_for_an_uninterruptible_job():
    code = """
        import os, signal, threading
        from scenerec_rs._base.threads import run_uninterruptible
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def block_forever(job):
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait()

        try:
            run_uninterruptible(block_forever, [1, 2], 1)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(code).strip() == "stopped"
