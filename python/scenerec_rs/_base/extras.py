"""The check for the optional dependencies."""

from importlib.util import find_spec

_EXTRA_MODULES = {
    "backbone": ("onnx", "openvino", "platformdirs"),
    "export": ("onnxscript", "timm", "torch"),
    "vector": ("pyogrio", "shapely"),
}


class MissingExtraError(ValueError):
    """An optional dependency is not installed. The message has the install command."""


def require_extra(extra: str, purpose: str) -> None:
    if not all(map(find_spec, _EXTRA_MODULES[extra])):
        command = f"pip install 'scenerec_rs[{extra}]'"
        raise MissingExtraError(f"{purpose} requires the {extra} extra: {command}")
