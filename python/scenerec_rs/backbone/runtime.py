"""Inference with OpenVINO: one compiled model per graph and process, one thread per image."""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from .._base.checks import Floats
from .graph import inspect_graph, make_graph_error

_MAX_SESSION_COUNT = 4
_CONVERTER_MODULE = "openvino.tools.ovc"


class Session:
    """A compiled graph. Concurrent calls run on separate streams, which share the weights."""

    def __init__(self, graph: bytes, name: str) -> None:
        (width, height), mean, std = inspect_graph(graph, name)
        openvino = _import_openvino()
        core = openvino.Core()
        model = core.read_model(graph)
        model.reshape([1, 3, height, width])
        steps = openvino.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        steps.input().preprocess().mean(list(mean)).scale(list(std))
        steps.output().tensor().set_element_type(openvino.Type.f32)
        # OpenVINO reports the CPU's capabilities even if ONEDNN_MAX_CPU_ISA limits it to AVX2.
        has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        is_avx2_only = os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2"
        # A stream has one thread, which sleeps unless a caller is blocked on it.
        stream_count = os.process_cpu_count() or 1
        options = {
            "NUM_STREAMS": str(stream_count),
            "INFERENCE_NUM_THREADS": stream_count,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
            "INFERENCE_PRECISION_HINT": "bf16" if has_bf16 and not is_avx2_only else "f32",
        }
        self._model = core.compile_model(steps.build(), "CPU", options)
        self._idle_requests: deque[Any] = deque()

    def run_inference(self, rgb: Floats) -> Floats:
        """The graph's output for `rgb`, of shape (height, width, 3) and in 0..1."""
        try:
            request = self._idle_requests.pop()
        except IndexError:
            request = self._model.create_infer_request()
        request.get_input_tensor().data[0] = rgb
        # `infer` binds each calling thread to a fixed stream, so callers could block each other.
        request.start_async()
        request.wait()
        output: Floats = request.get_output_tensor().data.copy()
        self._idle_requests.append(request)
        return output


# Keyed by the graph, because a Dask worker unpickles a new `Backbone` for each task.
_sessions: dict[bytes, Session] = {}
_lock = threading.Lock()


def get_session(graph: bytes, name: str) -> Session:
    """Compile `graph` on its first use in this process."""
    with _lock:
        _sessions[graph] = session = _sessions.pop(graph, None) or Session(graph, name)
        if len(_sessions) > _MAX_SESSION_COUNT:
            del _sessions[next(iter(_sessions))]
        return session


@contextmanager
def convert_runtime_errors(name: str) -> Iterator[None]:
    """Raise OpenVINO's multi-line errors as a one-line `ValueError` that names the graph."""
    try:
        yield
    except RuntimeError as error:
        lines = (line.strip(" -") for line in str(error).splitlines())
        cause = " ".join(line for line in lines if line and " src/" not in line)[:300]
        raise make_graph_error(name, f"OpenVINO cannot run the graph ({cause})") from error


def _reset_after_fork() -> None:
    global _lock, _sessions
    # The child has none of the sessions' threads. Their destructors would block, so leak them.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_sessions))
    _lock, _sessions = threading.Lock(), {}


if sys.platform != "win32":
    # Holding the lock prevents a fork during compilation, when OpenVINO holds its own locks.
    os.register_at_fork(
        before=lambda: _lock.acquire(),
        after_in_parent=lambda: _lock.release(),
        after_in_child=_reset_after_fork,
    )


def _import_openvino() -> Any:
    """Import OpenVINO without its model converter, whose import sends a telemetry event."""
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[_CONVERTER_MODULE] = None  # type: ignore[assignment]
    try:
        openvino = import_module("openvino")
    finally:
        del sys.modules[_CONVERTER_MODULE]

    def get_converter(attribute: str) -> Any:
        if attribute != "convert_model":
            raise AttributeError(f"module 'openvino' has no attribute {attribute!r}")
        return import_module(_CONVERTER_MODULE).convert_model

    # The application's own `openvino.convert_model` still works.
    vars(openvino)["__getattr__"] = get_converter
    return openvino
