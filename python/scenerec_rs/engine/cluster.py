"""A queue of tasks on a Dask cluster.

The scheduler unpickles every task, so tasks contain only bytes, strings and standard-library
functions. Only the workers need this package installed.
"""

import operator
import pkgutil
import uuid
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from dask.task_spec import Task, TaskRef
from distributed import Client, KilledWorker
from distributed.cfexecutor import ClientExecutor
from distributed.client import ClosedClientError

from .._base.errors import ClusterError

DASK_EXECUTORS = (Client, ClientExecutor)
_RETRIES = 2
_INITIAL_TIMEOUT_SECONDS = 2.0
# Far longer than a chunk of images takes.
_STALL_WARNING_SECONDS = 30.0
_CONNECTION_LOST_MESSAGE = "lost the connection to the Dask scheduler, or it cancelled the work"


class DaskQueue:
    """Calls of `function(digest, payload, chunk)`, where `function` is a "module:name"."""

    def __init__(self, executor: Any, function: str, digest: str, payload: bytes) -> None:
        self._executor, self._tasks = executor, deque[tuple[Any, bytes]]()
        # A `ClientExecutor` sets the submit options itself, and does not expose its client.
        self._client = executor if isinstance(executor, Client) else None
        self._options = {"retries": _RETRIES} if self._client else {}
        key = _make_task_key("model")
        # Dask copies a task's result once to each worker, and keeps it while its future lives.
        self._payload_future = self._submit(key, bytes, payload)
        self._call = (Task(None, pkgutil.resolve_name, function), digest, TaskRef(key))

    def __len__(self) -> int:
        return len(self._tasks)

    def put(self, chunk: bytes) -> None:
        self._tasks.append((self._submit_chunk(chunk), chunk))

    def take(self) -> bytes:
        # If a worker leaves just as a result is fetched, Dask's executor raises a ValueError.
        for _ in range(0 if self._client else _RETRIES):
            with suppress(ValueError):
                return self._wait_for_first()
            chunk = self._tasks[0][1]
            self._tasks[0] = self._submit_chunk(chunk), chunk
        return self._wait_for_first()

    def _wait_for_first(self) -> bytes:
        timeout_seconds, has_warned = _INITIAL_TIMEOUT_SECONDS, False
        while (result := _wait_for_result(self._tasks[0][0], timeout_seconds)) is None:
            if (reason := self._diagnose_stall(timeout_seconds)) and not has_warned:
                warnings.warn(f"{reason}; waiting for one to join", RuntimeWarning, stacklevel=2)
                has_warned = True
            # A timeout abandons a transfer, so double it to let a slow transfer complete.
            timeout_seconds *= 2
        self._tasks.popleft()
        return result

    def close(self) -> None:
        with suppress(ClusterError), _wrap_connection_errors():
            for future, _ in self._tasks:
                future.cancel()
            self._payload_future.cancel()

    def _submit_chunk(self, chunk: bytes) -> Any:
        return self._submit(_make_task_key("chunk"), operator.call, *self._call, chunk)

    def _submit(self, key: str, *call: Any) -> Any:
        with _wrap_connection_errors():
            return self._executor.submit(*call, key=key, **self._options)

    def _diagnose_stall(self, timeout_seconds: float) -> str | None:
        if self._client is None:
            # An executor's futures can outlive its connection; only a submit detects that.
            self._submit(_make_task_key("probe"), int).cancel()
            cause = "the Dask cluster may have no suitable worker"
            message = f"no result for {timeout_seconds:.0f} s: {cause}"
            return message if timeout_seconds >= _STALL_WARNING_SECONDS else None
        if self._client.status != "running":
            raise ClusterError(_CONNECTION_LOST_MESSAGE)
        with _wrap_connection_errors():
            return None if self._client.nthreads() else "the Dask cluster has no workers"


def _make_task_key(kind: str) -> str:
    return f"scenerec-{kind}-{uuid.uuid4().hex}"


@contextmanager
def _wrap_connection_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError, ClosedClientError) as error:
        raise ClusterError(_CONNECTION_LOST_MESSAGE) from error


def _wait_for_result(future: Any, timeout_seconds: float) -> bytes | None:
    """The result of `future`, or None after `timeout_seconds`."""
    with _wrap_connection_errors():
        try:
            result: bytes = future.result(timeout_seconds)
            return result
        except (OSError, ImportError, KilledWorker) as error:
            task_error = future.exception() if future.done() else None
            if task_error is None and isinstance(error, TimeoutError):
                return None
            if task_error is None:
                raise
    if isinstance(task_error, ImportError):
        remedy = "install this version of scenerec_rs on every worker"
        raise ClusterError(
            f"a Dask worker lacks a package ({task_error}); {remedy}"
        ) from task_error
    if isinstance(task_error, KilledWorker):
        raise ClusterError(
            "Dask workers died repeatedly on one task; see their logs"
        ) from task_error
    raise task_error
