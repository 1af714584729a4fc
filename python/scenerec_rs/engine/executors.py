"""Running a function over chunks on an executor or a Dask client."""

import hashlib
import os
import pickle
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import closing
from typing import Any, Protocol

from .. import _core
from .._base.checks import resolve_thread_count

_TASKS_PER_THREAD = 4
# Bounds the memory even if a pool replaces its processes after every task.
_MAX_THREADS = 512
_MAX_CACHED_FUNCTIONS = 4
# Per worker process: the unpickled functions, by digest.
_function_cache: dict[str, Callable[[Any, _core.Workers], Any]] = {}


class _Queue(Protocol):
    """Calls of `run_task`, first in, first out."""

    def __len__(self) -> int: ...
    def put(self, chunk: bytes) -> None: ...
    def take(self) -> bytes: ...
    def close(self) -> None: ...


def map_on_executor[Chunk, Result](
    executor: Executor, function: Callable[[Chunk, _core.Workers], Result], chunks: Iterable[Chunk]
) -> Iterator[Result]:
    """Yield `function(chunk, workers)` for each chunk, in order.

    Workers cache `function`, whose pickle may be large. Each task uses 1 thread. An executor does
    not expose its size, so the number of pending tasks grows with the number of distinct threads
    that have returned a result.
    """
    min_thread_count, thread_ids = resolve_thread_count(-1), set[object]()
    with closing(_make_queue(executor, pickle.dumps(function))) as queue:

        def take() -> Result:
            result: Result
            thread_id, result = pickle.loads(queue.take())
            if len(thread_ids) < _MAX_THREADS:
                thread_ids.add(thread_id)
            return result

        for chunk in chunks:
            queue.put(pickle.dumps(chunk))
            if len(queue) >= _TASKS_PER_THREAD * max(min_thread_count, len(thread_ids)):
                yield take()
        while queue:
            yield take()


def run_task(digest: str, payload: bytes | None, chunk: bytes) -> bytes | None:
    """Runs on a worker. Returns the pickled (thread ID, result), or None if `payload` is needed."""
    function = _function_cache.get(digest)
    if function is None:
        if payload is None:
            return None
        if len(_function_cache) >= _MAX_CACHED_FUNCTIONS:
            _function_cache.clear()
        function = _function_cache[digest] = pickle.loads(payload)
    thread_id = (socket.gethostname(), os.getpid(), threading.get_ident())
    return pickle.dumps((thread_id, function(pickle.loads(chunk), _core.Workers(1))))


def _make_queue(executor: Executor, payload: bytes) -> _Queue:
    digest = hashlib.sha256(payload).hexdigest()
    # Dask is optional and slow to import. If `executor` is from Dask, it is already imported.
    if "distributed" in sys.modules:
        from .cluster import DASK_EXECUTORS, DaskQueue

        if isinstance(executor, DASK_EXECUTORS):
            return DaskQueue(executor, f"{__name__}:{run_task.__name__}", digest, payload)
    return _PoolQueue(executor, digest, payload)


class _PoolQueue:
    """An `Executor` cannot address a worker, so a cache miss is resubmitted with the payload."""

    def __init__(self, executor: Executor, digest: str, payload: bytes) -> None:
        self._executor, self._digest, self._payload = executor, digest, payload
        self._tasks: deque[tuple[Future[bytes | None], bytes]] = deque()
        # The first tasks include the payload, since no worker has cached it yet.
        self._initial_payload_count = resolve_thread_count(-1)

    def __len__(self) -> int:
        return len(self._tasks)

    def put(self, chunk: bytes) -> None:
        self._initial_payload_count -= 1
        payload = self._payload if self._initial_payload_count >= 0 else None
        self._tasks.append((self._submit(payload, chunk), chunk))

    def take(self) -> bytes:
        while (result := self._tasks[0][0].result()) is None:
            # Resubmit all cache misses together, so that they run in parallel.
            for index, (future, chunk) in enumerate(list(self._tasks)):
                if future.done() and not future.exception() and future.result() is None:
                    self._tasks[index] = self._submit(self._payload, chunk), chunk
        self._tasks.popleft()
        return result

    def close(self) -> None:
        for future, _ in self._tasks:
            future.cancel()

    def _submit(self, payload: bytes | None, chunk: bytes) -> Future[bytes | None]:
        return self._executor.submit(run_task, self._digest, payload, chunk)
