"""Thread counts and the ordered, bounded thread pool."""

import os

import pytest
from scenerec_rs._base.checks import resolve_thread_count
from scenerec_rs._base.threads import map_in_threads


@pytest.mark.parametrize(
    ("cpu_count", "n_jobs", "expected"), [(6, -1, 6), (6, -2, 5), (6, -9, 1), (None, -1, 1)]
)
def test_negative_n_jobs_counts_the_cpus_of_the_process(monkeypatch, cpu_count, n_jobs, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: cpu_count)
    assert resolve_thread_count(n_jobs) == expected


def test_results_are_ordered_and_pending_jobs_are_bounded():
    jobs = iter(range(1000))
    results = map_in_threads(lambda job, _: 2 * job, jobs, thread_count=3)
    assert [next(results) for _ in range(100)] == list(range(0, 200, 2))
    results.close()
    assert 100 < next(jobs) < 100 + 2 * 3
