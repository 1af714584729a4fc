"""Process-wide settings that shorten start-up. Only the console entry point applies them."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def optimize_imports() -> Iterator[None]:
    # By default, OpenBLAS threads spin for 2^28 cycles after the library loads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Imports allocate long-lived objects, so later collections, and that at exit, can skip them.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
