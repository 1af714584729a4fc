import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import platformdirs
import pytest
from onnx import TensorProto, helper, numpy_helper
from scenerec_rs._base import extras
from scenerec_rs.backbone import loading
from scenerec_rs.backbone.loading import load_backbone
from scenerec_rs.backbone.network import Backbone
from scenerec_rs.images.reading import DecodedImage
from scenerec_rs.storage.migrations import Record
from tiny_onnx import make_tiny_model, write_tiny_backbone

EXPECTED_SHAPE = r".*expected .*\(1, 3, height, width\)"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    return tmp_path / "cache" / "backbones-v1"


def write_graph(nodes, shape=(1, 3, 8, 8), input_type=TensorProto.FLOAT, outputs=("y",)):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", input_type, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), "net.onnx")
    return "net.onnx"


def make_nodes(*operators):
    names = ["x", *(f"t{index}" for index in range(len(operators) - 1)), "y"]
    return [helper.make_node(op, [names[i]], [names[i + 1]]) for i, op in enumerate(operators)]


def test_file_is_loaded_by_path_or_string(tmp_path):
    backbone = load_backbone(write_tiny_backbone(tmp_path / "tiny.onnx"))
    assert (backbone.name, backbone.input_size, backbone.width) == ("tiny.onnx", (32, 32), 64)
    assert load_backbone("tiny.onnx") == backbone
    assert load_backbone(backbone) is backbone


def test_existing_file_takes_precedence_over_a_timm_name():
    assert load_backbone(write_tiny_backbone("resnet18", width=5)).width == 5


@pytest.mark.parametrize(
    "spec", ["net.onnx", "net.ONNX", "net.onx", "nets/resnet18", Path("vgg16")]
)
def test_mistyped_path_is_not_a_timm_name(spec):
    with pytest.raises(FileNotFoundError, match=Path(spec).name):
        load_backbone(spec)


@pytest.mark.parametrize(("spec", "message"), [(3, "got 3"), ("", "got ''"), (".", "regular file")])
def test_invalid_spec_is_an_error(spec, message):
    with pytest.raises(ValueError, match=message):
        load_backbone(spec)


@pytest.mark.parametrize(
    "content", [b"", b"text", b"<net></net>", make_tiny_model().SerializeToString()[:999]], ids=len
)
def test_file_that_is_not_onnx_is_an_error(content):
    Path("net.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=f"net.onnx: not an ONNX file{EXPECTED_SHAPE}"):
        load_backbone("net.onnx")


@pytest.mark.parametrize(
    ("operator", "options", "problem"),
    [
        ("Flatten", {"shape": (1, 8, 8, 3)}, r"input has shape \(1, 8, 8, 3\)"),
        ("Flatten", {"shape": (2, 3, 8, 8)}, r"input has shape \(2, 3, 8, 8\)"),
        ("Flatten", {"shape": (1, 3, "h", "w")}, r"input has shape \(1, 3, \?, \?\)"),
        ("Flatten", {"shape": (1, 3, 8, 10**6)}, r"input has shape \(1, 3, 8, 1000000\)"),
        ("Flatten", {"input_type": TensorProto.UINT8}, "not float32"),
        ("Flatten", {"outputs": ("y", "x")}, "2 outputs"),
        ("Flatten", {"outputs": ("undefined",)}, "cannot run"),
        ("Relu", {}, r"output has shape \(1, 3, 8, 8\)"),
        ("Unknown", {}, "cannot run.*Unknown"),
        ("MatMul", {}, "cannot run"),
    ],
)
def test_unsupported_graph_is_an_error(operator, options, problem):
    with pytest.raises(ValueError, match=f"^net.onnx: .*{problem}{EXPECTED_SHAPE}"):
        load_backbone(write_graph(make_nodes(operator), **options))


def test_non_finite_output_is_an_error_on_loading_and_on_embedding():
    message = r"net.onnx: the output has NaN or infinity.*\(1, 3\)"
    with pytest.raises(ValueError, match=message):
        load_backbone(write_graph(make_nodes("Log", "GlobalAveragePool")))
    # The logarithm of the maximum is finite, except for a dark image.
    backbone = load_backbone(write_graph(make_nodes("GlobalMaxPool", "Log")))
    with pytest.raises(ValueError, match=message):
        backbone.embed([DecodedImage(np.zeros((8, 8, 3), np.uint8), (8, 8))], 1)


@pytest.mark.parametrize(
    ("key", "text"), [("std", "0"), ("mean", "1, 2"), ("mean", "NaN"), ("mean", "red"), ("std", "")]
)
def test_invalid_metadata_is_an_error(key, text):
    with pytest.raises(ValueError, match=f"net.onnx: the metadata '{key}' is '{text}'"):
        load_backbone(write_tiny_backbone("net.onnx", metadata={key: text}))


@pytest.mark.parametrize(
    "add_tensor",
    [
        lambda model: model.graph.initializer.add(),
        lambda model: model.graph.sparse_initializer.add().values,
        lambda model: model.graph.node[0].attribute.add().t,
        lambda model: model.graph.node[0].attribute.add().tensors.add(),
        lambda model: model.graph.node[0].attribute.add().g.initializer.add(),
        lambda model: model.functions.add().node.add().attribute.add().t,
        lambda model: model.functions.add().attribute_proto.add().t,
    ],
)
def test_external_data_is_refused(add_tensor):
    model = make_tiny_model()
    tensor = add_tensor(model)
    tensor.CopyFrom(numpy_helper.from_array(np.ones(1, np.float32), "external"))
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    graph = model.SerializeToString()
    Path("net.onnx").write_bytes(graph)
    record = Record({"name": "net.onnx", "width": 64}, {"graph": np.frombuffer(graph, np.uint8)})
    for load, source in [(load_backbone, "net.onnx"), (Backbone.from_record, record)]:
        with pytest.raises(ValueError, match=r"net\.onnx: the graph has external data"):
            load(source)


@pytest.mark.parametrize(
    ("module", "spec", "extra"),
    [("openvino", "net.onnx", "backbone"), ("timm", "resnet18.a1_in1k@96", "export")],
)
def test_missing_extra_gives_the_install_command(monkeypatch, module, spec, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf"^.*: pip install 'scenerec_rs\[{extra}\]'$"):
        load_backbone(spec)


def test_timm_model_is_exported_once_and_only_if_valid(monkeypatch, cache_directory):
    graphs = [make_tiny_model().SerializeToString(), b"truncated"]
    monkeypatch.setitem(extras._EXTRA_MODULES, "export", ())
    monkeypatch.setattr(loading, "_run_exporter", lambda _, path: path.write_bytes(graphs.pop()))
    name = "resnet18.a1_in1k@32"
    with pytest.raises(ValueError, match="not an ONNX file"):
        load_backbone(name)
    assert not list(cache_directory.iterdir())
    assert load_backbone(name).name == load_backbone(name).name == name
    (path,) = cache_directory.iterdir()
    path.write_bytes(b"damaged")
    with pytest.raises(ValueError, match=r"delete .*@32\.onnx to export it again"):
        load_backbone(name)


@pytest.mark.skipif(not find_spec("timm"), reason="requires the export extra")
def test_unknown_timm_name_is_an_error(cache_directory):
    with pytest.raises(ValueError, match="resnet17: no such file, and no pretrained timm model"):
        load_backbone("resnet17")
    assert not list(cache_directory.iterdir())
