"""Progress reporting. Nothing is reported unless `listener` is set."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

type Advance = Callable[[int], None]
type Listener = Callable[[str, int | None], AbstractContextManager[Advance]]


def _ignore_progress(label: str, total: int | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda step_count: None)


listener: ContextVar[Listener] = ContextVar("progress_listener", default=_ignore_progress)


def track_task(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Report a task of `total` steps. The context yields `advance(step_count)`."""
    return listener.get()(label, total)


@contextmanager
def record_time(times: dict[str, float], stage: str) -> Iterator[None]:
    """Store the block's duration in seconds in `times[stage]`."""
    start = time.perf_counter()
    yield
    times[stage] = time.perf_counter() - start
