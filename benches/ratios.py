"""The table of speedups printed after a timed run."""

from collections import defaultdict
from statistics import geometric_mean
from typing import NamedTuple


class Case(NamedTuple):
    benchmark: str
    name: str
    threads: int
    target: float
    mean_target: float | None


def _format_row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def _format_ratio(ratio, target):
    return f"{ratio:.2f}", f"{target:g}", "met" if ratio >= target else "MISSED"


def format_table(results):
    """Yield Markdown lines from `results[case][implementation]`, a time in seconds."""
    yield _format_row(
        "benchmark", "threads", "ours, ms", "fastest peer", "peer, ms", "ratio", "target", ""
    )
    yield _format_row(*["---"] * 8)
    ratios_by_benchmark = defaultdict(list)
    for case, times in results.items():
        if "ours" not in times:
            continue
        first_cells = case.name, case.threads, f"{times['ours'] * 1e3:.4g}"
        peer = min(times.keys() - {"ours"}, key=times.get, default=None)
        if peer is None:
            yield _format_row(*first_cells, *[""] * 5)
            continue
        ratio = times[peer] / times["ours"]
        yield _format_row(
            *first_cells, peer, f"{times[peer] * 1e3:.4g}", *_format_ratio(ratio, case.target)
        )
        if case.mean_target:
            ratios_by_benchmark[case._replace(name=""), peer].append(ratio)
    for (case, peer), ratios in ratios_by_benchmark.items():
        for title, ratio, target in [
            ("geometric mean", geometric_mean(ratios), case.mean_target),
            ("worst", min(ratios), case.target),
        ]:
            name = f"**{case.benchmark}, {title} of {len(ratios)}**"
            yield _format_row(name, case.threads, "", peer, "", *_format_ratio(ratio, target))
