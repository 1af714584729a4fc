"""Thread pools and BLAS thread limits."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from itertools import chain, islice, repeat
from threading import Thread

from threadpoolctl import ThreadpoolController

from .. import _core


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to 1 thread, so `n_jobs` bounds the thread count and results are deterministic."""
    limit: AbstractContextManager[object] = _get_blas_controller().limit(limits=1)
    return limit


@cache
def _get_blas_controller() -> ThreadpoolController:
    # SciPy bundles a separate BLAS, and the controller finds only loaded libraries.
    import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


def map_in_threads[Job, Result](
    run: Callable[[Job, _core.Workers], Result], jobs: Iterable[Job], thread_count: int
) -> Iterator[Result]:
    """Yield the results in order. Each job gets 1 thread; a single job gets `thread_count`.

    Decoding and the core both release the GIL, so they overlap. The pool is created per call,
    so it is fork-safe.
    """
    remaining = iter(jobs)
    first_jobs = list(islice(remaining, 2))
    if thread_count == 1 or len(first_jobs) < 2:
        workers = _core.Workers(thread_count)
        yield from (run(job, workers) for job in chain(first_jobs, remaining))
        return
    workers, pool = _core.Workers(1), ThreadPoolExecutor(thread_count)
    try:
        # `buffersize` bounds the pending jobs, and therefore the memory use.
        yield from pool.map(
            run, chain(first_jobs, remaining), repeat(workers), buffersize=2 * thread_count - 1
        )
    finally:
        workers.stop()
        pool.shutdown(wait=False, cancel_futures=True)


def run_uninterruptible[Job](
    run: Callable[[Job], None], jobs: list[Job], thread_count: int
) -> None:
    """Run non-cancellable `jobs` on daemon threads, so that they block neither Ctrl-C nor exit."""
    remaining = iter(jobs)
    futures = [Future[None]() for _ in jobs[:thread_count]]

    def run_jobs(future: Future[None]) -> None:
        try:
            for job in remaining:
                run(job)
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    try:
        for future in futures:
            Thread(target=run_jobs, args=[future], daemon=True).start()
        for future in futures:
            future.result()
    finally:
        deque(remaining, maxlen=0)
