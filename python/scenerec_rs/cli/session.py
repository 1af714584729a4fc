"""State shared by all commands: options, progress bars, skipped files and the Dask client."""

import argparse
import io
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .._base import progress
from .._base.errors import ImageError
from .._base.estimator import Estimator
from .._base.files import resolve_output_path
from .._base.outputs import OutputKind, check_output
from .._base.text import format_count
from ..engine.loop import Runner
from ..storage.archive import load
from .escaping import escape_controls
from .inputs import expand_image_paths, protect_inputs
from .output import format_csv_row, print_line

if TYPE_CHECKING:
    from ..model.scene_classifier import SceneClassifier

_TYPE_NAMES = {"SceneClassifier": "a model", "ImageIndex": "an index"}
_EXIT_SKIPPED_FILES = 3
_CONNECT_TIMEOUT_SECONDS = 10


class Session:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.skipped_paths: set[str] = set()
        self._cleanup = ExitStack()
        # Read now, because a progress bar replaces sys.stdout with a proxy.
        self._is_terminal = sys.stdout.isatty()

    def __enter__(self) -> Self:
        warnings.showwarning = lambda message, *_, **__: self.print_notice(f"warning: {message}")
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Write file names as their original bytes in any locale.
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        if sys.stderr.isatty():
            self._cleanup.callback(progress.listener.reset, progress.listener.set(self._show_task))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def print_notice(self, message: str) -> None:
        print(escape_controls(message), file=sys.stderr)

    def print_csv_row(self, cells: Iterable[object]) -> None:
        """Control characters are escaped only on a terminal; files and pipes get exact values."""
        sys.stdout.write(
            format_csv_row(map(escape_controls, cells) if self._is_terminal else cells)
        )

    def list_images(self, arguments: Iterable[str] | None = None) -> list[str]:
        """Expand `arguments`, by default the PATH arguments."""

        def skip_directory(path: Path, reason: str) -> None:
            self.record_skip(ImageError(str(path), f"unreadable directory: {reason}"))

        return expand_image_paths(arguments or self.options.paths, skip_directory)

    def record_skip(self, error: ImageError) -> None:
        if error.source not in self.skipped_paths:
            self.skipped_paths.add(error.source)
            self.print_notice(f"skipped {error}")

    def report_skipped_files(self) -> int:
        """Print the number of skipped files, if any, and return the exit status."""
        if self.skipped_paths:
            self.print_notice(f"scenerec: skipped {format_count(len(self.skipped_paths), 'file')}")
        return _EXIT_SKIPPED_FILES if self.skipped_paths else 0

    def check_outputs(
        self, kinds: Mapping[Any, OutputKind], extra_inputs: Iterable[str | None] = ()
    ) -> None:
        """Fail early if an output would replace an input or an unrecognised file.

        `kinds` maps each output path, or None for an omitted option, to its kind.
        """
        kinds = {path: kind for path, kind in kinds.items() if path}
        protect_inputs(self.options, list(map(resolve_output_path, kinds)), extra_inputs)
        for path, kind in kinds.items():
            check_output(path, kind, self.options.force)

    def print_status(self, message: str) -> None:
        """Print to stdout, or to stderr with --json."""
        (self.print_notice if getattr(self.options, "json", False) else print_line)(message)

    def load_estimator[T: Estimator](self, path: str, expected_type: type[T]) -> T:
        estimator = load(path)
        if not isinstance(estimator, expected_type):
            actual, expected = (_TYPE_NAMES[t.__name__] for t in (type(estimator), expected_type))
            raise ValueError(f"{path} contains {actual}, not {expected}")
        return estimator.set_params(on_error=self.record_skip, n_jobs=self.options.jobs)

    def load_model(self) -> SceneClassifier:
        # Deferred, because the search commands use no model.
        from ..model.scene_classifier import SceneClassifier

        model = self.load_estimator(self.options.model, SceneClassifier)
        if model.encoder_.is_precomputed:
            raise ValueError(f"{self.options.model} takes precomputed descriptors, not image files")
        return model

    def make_runner(self) -> Runner:
        return Runner(self.options.jobs, self.record_skip, self.executor)

    @cached_property
    def executor(self) -> Executor | None:
        address = getattr(self.options, "scheduler", None)
        if address is None:
            return None
        if find_spec("distributed") is None:
            raise ValueError("--scheduler requires the dask extra: pip install 'scenerec_rs[dask]'")
        from distributed import Client

        # Dask logs tracebacks for errors that `main` already prints as one line.
        logging.disable(logging.ERROR)
        self._cleanup.callback(logging.disable, logging.NOTSET)
        try:
            client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise ValueError(f"--scheduler {address}: {error}") from error
        executor: Executor = self._cleanup.enter_context(client)
        return executor

    @cached_property
    def _progress_bars(self) -> Any:
        from rich.console import Console
        from rich.progress import Progress

        # Results must stay on standard output unless that is the terminal too.
        console = Console(stderr=True)
        return Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty())

    @contextmanager
    def _show_task(self, label: str, total: int | None) -> Iterator[progress.Advance]:
        task = self._progress_bars.add_task(escape_controls(label), total=total)
        self._progress_bars.start()
        self._cleanup.callback(self._progress_bars.stop)
        try:
            yield lambda count: self._progress_bars.advance(task, count)
        finally:
            self._progress_bars.remove_task(task)
            if not self._progress_bars.tasks:
                self._progress_bars.stop()
