"""A small ONNX backbone with random weights, so that tests need no download."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def make_tiny_model(*, size=(32, 32), width=64, seed=0, batch=1, flatten=True, metadata=None):
    """Two strided convolutions with ReLU, and global average pooling. `size` is (width, height)."""
    rng = np.random.default_rng(seed)
    weights = [
        numpy_helper.from_array(
            (rng.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))).astype(np.float32), name
        )
        for name, shape in {"weights1": (16, 3, 3, 3), "weights2": (width, 16, 3, 3)}.items()
    ]
    nodes = [
        helper.make_node("Conv", ["image", "weights1"], ["conv1"], strides=[2, 2]),
        helper.make_node("Relu", ["conv1"], ["relu1"]),
        helper.make_node("Conv", ["relu1", "weights2"], ["conv2"], strides=[2, 2]),
        helper.make_node("Relu", ["conv2"], ["relu2"]),
        helper.make_node("GlobalAveragePool", ["relu2"], ["pooled"]),
        helper.make_node("Flatten" if flatten else "Identity", ["pooled"], ["embedding"]),
    ]
    output_shape = [batch, width] if flatten else [batch, width, 1, 1]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [batch, 3, size[1], size[0]])],
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, output_shape)],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    helper.set_model_props(model, metadata or {})
    return model


def write_tiny_backbone(path, **options):
    """Write `make_tiny_model(**options)` to `path`, and return `path`."""
    onnx.save(make_tiny_model(**options), path)
    return path
