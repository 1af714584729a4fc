"""Executors and Dask clusters."""

import gc
import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
import scenerec_rs as sr
from helpers import make_python_command
from scenerec_rs.cli import main
from scenerec_rs.engine.executors import map_on_executor

distributed = pytest.importorskip("distributed")

LOOPBACK_OPTIONS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
NODE_WITHOUT_PACKAGE = """
    import asyncio, sys
    sys.modules["scenerec_rs"] = None
    from distributed import Scheduler, Worker

    async def serve():
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with Worker(sys.argv[1], **local) if sys.argv[1:] else Scheduler(**local) as node:
            print(node.address, flush=True)
            await node.finished()

    asyncio.run(serve())
"""


@pytest.fixture
def paths(data):
    return data.test.paths


def multiply_chunk(factor, chunk, _):
    return factor * chunk


def raise_error(factory, _):
    raise factory("from the task")


def test_results_are_ordered_and_pending_tasks_are_bounded(monkeypatch):
    monkeypatch.setattr("scenerec_rs.engine.executors.resolve_thread_count", lambda _: 1)
    chunks = iter(range(1000))
    with ThreadPoolExecutor(3) as pool:
        results = map_on_executor(pool, partial(multiply_chunk, 2), chunks)
        assert [next(results) for _ in range(100)] == list(range(0, 200, 2))
        results.close()
    assert next(chunks) <= 100 + 4 * 3


@pytest.mark.parametrize(
    "factory",
    [
        ThreadPoolExecutor,
        lambda count: ProcessPoolExecutor(count, multiprocessing.get_context("spawn")),
    ],
)
def test_standard_executors(paths, model, factory):
    with factory(2) as executor:
        np.testing.assert_array_equal(
            sr.encode(paths, model, executor=executor), sr.encode(paths, model)
        )
        with pytest.raises(sr.ImageError, match=r"^missing\.jpg"):
            sr.encode([*paths, "missing.jpg"], model, executor=executor)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, **LOOPBACK_OPTIONS}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_dask_matches_the_local_result_and_receives_the_model_once(client, paths, model):
    with distributed.get_task_stream(client) as stream:
        features = sr.encode(paths * 10, model, executor=client.get_executor())
    np.testing.assert_array_equal(features, sr.encode(paths * 10, model))
    assert sum(task["key"].startswith("scenerec-model") for task in stream.data) == 1
    assert len({task["worker"] for task in stream.data}) == 2


def test_dask_survives_a_killed_worker(client, paths, model):
    worker_pid = next(iter(client.run(os.getpid).values()))

    def generate_images():
        yield from paths * 5
        os.kill(worker_pid, 9)
        yield from paths * 5

    np.testing.assert_array_equal(
        sr.encode(generate_images(), model, executor=client), sr.encode(paths * 10, model)
    )


def test_a_worker_that_leaves_as_its_result_is_fetched(client, monkeypatch):
    fetch, lost_keys = distributed.Future._result, []

    async def fetch_and_lose(future, **options):
        result = await fetch(future, **options)
        if "chunk" in future.key and len(lost_keys) < 2:
            lost_keys.append(future.key)
            future._state.lose()
        return result

    monkeypatch.setattr(distributed.Future, "_result", fetch_and_lose)
    assert list(map_on_executor(client.get_executor(), partial(multiply_chunk, 2), range(5))) == [
        0,
        2,
        4,
        6,
        8,
    ]
    assert len(lost_keys) == 2


def test_the_scheduler_flag(client, root, capsys):
    outputs = []
    for extra_arguments in ([], ["--scheduler", client.scheduler.address]):
        assert main(["run", str(root), "--words", "8", "--samples", "50", *extra_arguments]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("option", ["workers", "resources"])
def test_an_executors_options_apply(client, paths, model, option):
    client.wait_for_workers(2)
    worker_address = max(client.nthreads())

    async def add_resource(dask_worker):
        await dask_worker.set_resources(disk=1)

    def generate_images():
        for _ in range(10):
            gc.collect()
            yield from paths

    client.run(add_resource, workers=[worker_address])
    executor = client.get_executor(
        **{option: {"workers": [worker_address], "resources": {"disk": 1}}[option]}
    )
    with distributed.get_task_stream(client) as stream:
        sr.encode(generate_images(), model, executor=executor)
    assert {task["worker"] for task in stream.data} == {worker_address}


@pytest.mark.parametrize("use_executor", [False, True])
@pytest.mark.parametrize("factory", [TimeoutError, ValueError])
def test_task_error_is_not_converted_to_cluster_error(client, use_executor, factory):
    with pytest.raises(factory, match="from the task"):
        list(
            map_on_executor(
                client.get_executor() if use_executor else client, raise_error, [factory]
            )
        )


@pytest.fixture
def start_node():
    """Starts a scheduler, or a worker for one, that cannot import this package."""
    with ExitStack() as stack:

        def run(*scheduler):
            command = make_python_command(NODE_WITHOUT_PACKAGE, *scheduler)
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            return process, process.stdout.readline().strip()

        yield run


def test_the_scheduler_does_not_need_the_package(start_node, paths, model):
    _, address = start_node()

    async def start_worker():
        return await distributed.Worker(address, **LOOPBACK_OPTIONS)

    with distributed.Client(address, set_as_default=False) as client:
        worker = client.sync(start_worker)
        features = sr.encode(paths, model, executor=client)
        client.sync(worker.close)
    np.testing.assert_array_equal(features, sr.encode(paths, model))


def test_a_worker_without_the_package_reports_how_to_install_it(
    start_node, model_path, paths, capsys
):
    _, address = start_node()
    start_node(address)
    assert main(["predict", str(model_path), paths[0], "--scheduler", address]) == 1
    assert "install this version of scenerec_rs" in capsys.readouterr().err.splitlines()[-1]


def test_a_command_warns_of_no_workers_and_reports_a_lost_scheduler(start_node, model_path, paths):
    scheduler, address = start_node()
    command = [sys.executable, "-m", "scenerec_rs", "predict", model_path, *paths]
    with subprocess.Popen(
        [*command, "--scheduler", address], stderr=subprocess.PIPE, text=True
    ) as run:
        assert "has no workers" in run.stderr.readline()
        scheduler.kill()
        lines = run.stderr.readlines()
    assert len(lines) == 1
    assert "lost the connection to the Dask scheduler" in lines[0]
    assert run.returncode == 1


def test_an_executor_reports_a_lost_scheduler(start_node):
    scheduler, address = start_node()

    def generate_chunks():
        yield 0
        scheduler.kill()
        yield 1

    with (
        distributed.Client(address, timeout=2, set_as_default=False) as client,
        pytest.raises(RuntimeError, match="lost the connection"),
    ):
        list(map_on_executor(client.get_executor(), partial(multiply_chunk, 2), generate_chunks()))


@pytest.mark.parametrize("use_executor", [False, True])
def test_losing_the_last_worker_warns_and_resumes_on_a_new_worker(monkeypatch, use_executor):
    monkeypatch.setattr("scenerec_rs.engine.cluster._STALL_WARNING_SECONDS", 0)
    messages = []
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK_OPTIONS
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        warnings.catch_warnings(action="always", category=RuntimeWarning),
    ):

        def generate_chunks():
            yield from range(20)
            cluster.sync(cluster.scale_down, list(cluster.workers))
            yield from range(20, 40)

        def add_worker_on_warning(message, *_):
            messages.append(str(message))
            cluster.scale(1)

        warnings.showwarning = add_worker_on_warning
        executor = client.get_executor() if use_executor else client
        assert list(
            map_on_executor(executor, partial(multiply_chunk, 2), generate_chunks())
        ) == list(range(0, 80, 2))
    assert any("waiting for one to join" in message for message in messages)
