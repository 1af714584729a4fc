"""Fail if the working tree is slower than a git revision: python benches/check.py REVISION [FILTER]

Both builds alternately run the working tree's BENCHMARK_FILES. Noise only adds time, so minimum
times are compared, and an apparent regression is rerun for up to MAX_ROUNDS rounds.
FILTER is a pytest -k expression, which replaces DEFAULT_FILTER.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Memory layout changes the time of one build by up to 10% between processes.
TOLERANCE = 1.12
# Every benchmark runs FULL_ROUNDS times, so that one noisy baseline cannot hide a regression.
FULL_ROUNDS, MAX_ROUNDS = 2, 12
BENCHMARK_FILES = [f"benches/bench_{name}.py" for name in ("models", "search", "targets")]
# Omits slow cases whose code other cases also run.
DEFAULT_FILTER = "not (two_threads or 12_megapixels or 8192 or lzw or deflate-band)"
# pytest prefixes the lines of an exception with "E".
MISSING_NAME_ERROR = re.compile(
    r"^E +((?:AttributeError|ImportError|ModuleNotFoundError): .*"
    r"|TypeError: .* unexpected keyword argument .*)",
    re.MULTILINE,
)


def build_revision(revision, work_directory):
    """Install the revision's package under `work_directory`, and return its path."""
    source, package = work_directory / "source", work_directory / "package"
    source.mkdir()
    archive = subprocess.run(
        ["git", "archive", revision], cwd=ROOT, check=True, stdout=subprocess.PIPE
    )
    # New modification times (-m) make cargo rebuild, whichever revision it built last.
    subprocess.run(["tar", "-xm"], input=archive.stdout, cwd=source, check=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        package,
        source,
    ]
    subprocess.run(
        install, check=True, env=os.environ | {"CARGO_TARGET_DIR": str(ROOT / "target/base")}
    )
    return package


def describe_failure(revision, output):
    """Explain why benchmarks failed on `revision`, given pytest's `output`."""
    errors = sorted(set(MISSING_NAME_ERROR.findall(output)))
    if not errors:
        return f"{output}\nBenchmarks failed on revision {revision}."
    return "\n  ".join([f"Revision {revision} lacks names that the benchmarks use:", *errors])


def measure_min_times(package, tests, test_filter, work_directory):
    """Return the minimum time of each benchmark that passed, and pytest's output if any failed."""
    results = work_directory / "results.json"
    results.unlink(missing_ok=True)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-k",
        f"ours and ({test_filter})",
        f"--benchmark-json={results}",
        *tests,
    ]
    environment = os.environ | {"PYTHONPATH": str(package), "SCENEREC_BENCH_SECONDS": "0.5"}
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    # The file is missing or empty if no benchmark ran.
    report = results.read_text() if results.exists() else ""
    entries = json.loads(report)["benchmarks"] if report else []
    min_times = {entry["fullname"]: entry["stats"]["min"] for entry in entries}
    return min_times, process.stdout + process.stderr if process.returncode else ""


def main(revision, test_filter=DEFAULT_FILTER):
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        base, head = {}, {}
        builds = [(build_revision(revision, work_directory), base), (ROOT / "python", head)]
        regressions = BENCHMARK_FILES
        for round_number in range(1, MAX_ROUNDS + 1):
            for package, min_times in builds:
                times, failure = measure_min_times(
                    package, regressions, test_filter, work_directory
                )
                if failure and min_times is head:
                    sys.exit(failure)
                if failure and not times:
                    sys.exit(
                        f"{describe_failure(revision, failure)}\nNo benchmark ran. Choose a later "
                        "revision, or a FILTER that selects other benchmarks."
                    )
                if failure and round_number == 1:
                    print(describe_failure(revision, failure), file=sys.stderr)
                for name, seconds in times.items():
                    min_times[name] = min(seconds, min_times.get(name, seconds))
            if round_number >= FULL_ROUNDS:
                regressions = [name for name in base if head[name] > TOLERANCE * base[name]]
            if not regressions:
                break
            builds.reverse()
    for name in base:
        status = "SLOWER" if name in regressions else "ok"
        print(f"{status:6} {head[name] / base[name]:5.2f}x the time  {name.split('::')[1]}")
    for name in sorted(head.keys() - base.keys()):
        print(f"not compared, fails on {revision}: {name.split('::')[1]}")
    return bool(regressions)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
