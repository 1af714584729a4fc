"""Resolving the `backbone` parameter: an ONNX file, or the name of a timm model."""

import os
import re
import subprocess
import sys
from pathlib import Path

from .._base.extras import require_extra
from .._base.files import lock_output, make_temporary_sibling, publish_all
from .network import Backbone

# ARCHITECTURE[.TAG][@SIZE], where the tag is not a file extension.
_TIMM_NAME = re.compile(
    r"[a-z]\w*(\.(?!(onn?x?|ort|pth?|pb|bin|xml|npz|model|safetensors)\b)[\w-]+)?(@[1-9]\d*)?",
    re.ASCII | re.IGNORECASE,
)
# Increment the version when `export.py` changes the embedding.
_CACHE_SUBDIRECTORY = "backbones-v1"
# Protocol Buffers cannot represent a larger message.
_MAX_GRAPH_BYTES = 2**31 - 1


def load_backbone(spec: str | os.PathLike[str] | Backbone) -> Backbone:
    """Load and validate a backbone. An existing path takes precedence over a timm name."""
    if isinstance(spec, Backbone):
        return spec
    if not isinstance(spec, str | os.PathLike) or spec == "":
        raise ValueError(f"backbone must be an ONNX file's path or a timm name, got {spec!r}")
    require_extra("backbone", "a backbone")
    if isinstance(spec, str) and _TIMM_NAME.fullmatch(spec) and not os.path.lexists(spec):
        return _load_timm_model(spec)
    path = Path(spec)
    if path.exists() and not (path.is_file() and path.stat().st_size <= _MAX_GRAPH_BYTES):
        raise ValueError(f"{path}: not an ONNX file; expected a regular file of less than 2 GiB")
    return Backbone.from_graph(path.read_bytes(), path.name)


def _load_timm_model(name: str) -> Backbone:
    from platformdirs import user_cache_path

    path = user_cache_path("scenerec_rs", appauthor=False) / _CACHE_SUBDIRECTORY / f"{name}.onnx"
    if not path.exists():
        require_extra("export", f"{name} is not a file, and exporting a timm model")
        path.parent.mkdir(parents=True, exist_ok=True)
        with lock_output(path, blocking=True), make_temporary_sibling(path) as temporary:
            # Another process may have exported it while this one waited for the lock.
            if not path.exists():
                _run_exporter(name, temporary)
                backbone = Backbone.from_graph(temporary.read_bytes(), name)
                publish_all({path: temporary})
                return backbone
    try:
        return Backbone.from_graph(path.read_bytes(), name)
    except ValueError as error:
        raise ValueError(f"{error}; delete {path} to export it again") from error


def _run_exporter(name: str, path: Path) -> None:
    command = [sys.executable, "-P", str(Path(__file__).with_name("export.py")), name, str(path)]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, errors="replace")
    if result.returncode:
        lines = result.stdout.splitlines() or [f"the exporter's exit status is {result.returncode}"]
        raise ValueError(f"cannot export the backbone {name}: {lines[-1]}")
