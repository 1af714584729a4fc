"""The `scenerec` command."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module

from .._base.errors import ClusterError, SettingError
from .escaping import escape_controls
from .flags import find_flag, format_error
from .parser import build_parser

_EXIT_FAILURE, _EXIT_SIGINT, _EXIT_SIGTERM = 1, 130, 143


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which takes the same cleanup path as Ctrl-C."""


@contextmanager
def _handle_sigterm() -> Iterator[None]:
    def raise_terminated(*_: object) -> None:
        # Supervisors often signal both the process and its group; a repeat must not abort cleanup.
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise _Terminated

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, raise_terminated)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def main(
    arguments: Sequence[str] | None = None,
    import_context: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> int:
    """Run a command, whose modules are imported in `import_context`. Return the exit status."""
    options = build_parser().parse_args(arguments)
    try:
        # Deferred, so that --help and usage errors do not wait for NumPy and scikit-learn.
        with import_context():
            from .session import Session

            module_name, function_name = options.handler.split(".")
            handler = getattr(import_module(f".{module_name}", __name__), function_name)
        with _handle_sigterm(), warnings.catch_warnings(), Session(options) as session:
            handler(session)
            sys.stdout.flush()
            return session.report_skipped_files()
    except BrokenPipeError:
        # Redirect stdout, or Python's flush at exit raises BrokenPipeError again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_FAILURE
    except _Terminated:
        return _report_failure("terminated", _EXIT_SIGTERM)
    except KeyboardInterrupt:
        return _report_failure("interrupted", _EXIT_SIGINT)
    except MemoryError:
        return _report_failure("error: out of memory; try fewer words or a smaller layout")
    except OSError as error:
        has_filename = error.filename and error.strerror
        return _report_failure(
            f"error: {error.filename}: {error.strerror}" if has_filename else f"error: {error}"
        )
    except SettingError as error:
        return _report_failure(f"error: {find_flag(error.parameter, options)} {error.problem}")
    except (ValueError, ClusterError) as error:
        return _report_failure(f"error: {format_error(error)}")


def _report_failure(message: str, status: int = _EXIT_FAILURE) -> int:
    print("scenerec:", escape_controls(message), file=sys.stderr)
    return status
