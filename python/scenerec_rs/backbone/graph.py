"""Validation of an ONNX graph, and its input size and normalisation."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base.extras import require_extra
from ..images.raw import Size

_MAX_INPUT_SIDE = 4096
_EXPECTED_SHAPES = (
    "expected an ONNX graph with one float32 input of shape (1, 3, height, width), with fixed "
    f"sides of at most {_MAX_INPUT_SIDE}, and one output of shape (1, embedding_length)"
)
_IMAGENET_STATISTICS = {"mean": "[0.485, 0.456, 0.406]", "std": "[0.229, 0.224, 0.225]"}


class InputFormat(NamedTuple):
    """The network's input is `(rgb - mean) / std` at `size`, for `rgb` in 0..1."""

    size: Size
    mean: tuple[float, ...]
    std: tuple[float, ...]


def make_graph_error(name: str, problem: str) -> ValueError:
    return ValueError(f"{name}: {problem}; {_EXPECTED_SHAPES}")


def inspect_graph(graph: bytes, name: str) -> InputFormat:
    """Validate the serialised `graph` without running it or reading any file."""
    require_extra("backbone", "a backbone")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.ModelProto.FromString(graph)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.ir_version and model.graph.output):
        raise make_graph_error(name, "not an ONNX file")
    if any(
        isinstance(message, onnx.TensorProto) and (message.data_location or message.external_data)
        for message in _walk_messages(model)
    ):
        raise ValueError(
            f"{name}: the graph has external data; expected all weights in the one file, "
            "as from torch.onnx.export(..., external_data=False)"
        )
    # Before IR version 4, every initialiser is also listed as an input.
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    if len(inputs) != 1 or len(model.graph.output) != 1:
        counts = f"{len(inputs)} inputs and {len(model.graph.output)} outputs"
        raise make_graph_error(name, f"the graph has {counts}")
    tensor = inputs[0].type.tensor_type
    if tensor.elem_type != onnx.TensorProto.FLOAT:
        raise make_graph_error(name, "the input is not float32")
    match shape := [axis.dim_value if axis.dim_value > 0 else "?" for axis in tensor.shape.dim]:
        case [1 | "?", 3, int(height), int(width)] if max(height, width) <= _MAX_INPUT_SIDE:
            metadata = _IMAGENET_STATISTICS | {
                item.key: item.value for item in model.metadata_props
            }
            mean, std = (_parse_statistic(key, metadata[key], name) for key in ("mean", "std"))
            return InputFormat((width, height), mean, std)
    raise make_graph_error(name, f"the input has shape ({', '.join(map(str, shape))})")


def _walk_messages(message: Any) -> Iterator[Any]:
    """Yield every nested message, so that no location of a tensor is omitted."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type and field.is_repeated:
            for child in getattr(message, field.name):
                yield from _walk_messages(child)
        elif field.message_type and message.HasField(field.name):
            yield from _walk_messages(getattr(message, field.name))


def _parse_statistic(key: str, text: str, name: str) -> tuple[float, ...]:
    try:
        values = np.broadcast_to(np.array(json.loads(f"[{text.strip('[]() ')}]"), float), 3)
        if np.isfinite(values).all() and (key == "mean" or values.min() > 0):
            return tuple(values.tolist())
    except TypeError, ValueError:
        pass
    kind = "finite" if key == "mean" else "positive"
    raise ValueError(
        f"{name}: the metadata {key!r} is {text!r}; expected 1 or 3 {kind} numbers, "
        f"such as {_IMAGENET_STATISTICS[key]}"
    )
