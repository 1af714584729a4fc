"""The pretrained peer: a network's features from OpenVINO, and a linear SVM on them."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scenerec_rs as sr
from PIL import Image

BUILD_DIRECTORY = Path(__file__).resolve().parent.parent / "build"


class Graph(NamedTuple):
    """An ONNX file whose input is a square image with a side of `input_size` pixels."""

    name: str
    path: Path
    input_size: int


GRAPHS = {
    "mobilenet": Graph("MobileNetV3-Large", BUILD_DIRECTORY / "mobilenetv3-large.onnx", 224),
    "dinov2": Graph("DINOv2 ViT-S/14", BUILD_DIRECTORY / "dinov2-small.onnx", 126),
}
NAME, MODEL_PATH, INPUT_SIZE = GRAPHS["mobilenet"]


def _import_openvino():
    # Importing OpenVINO reports usage if this module is importable.
    sys.modules["openvino_telemetry"] = None
    import openvino

    return openvino


def _load_graph(path, size):
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `make network`")
    graph = _import_openvino().Core().read_model(path)
    graph.reshape([1, 3, *size])
    return graph


def _make_stub_graph(size):
    """Return a graph that averages each channel, for smoke tests without the weights."""
    ov = _import_openvino()
    pixels = ov.opset13.parameter([1, 3, *size], np.float32)
    return ov.Model([ov.opset13.reduce_mean(pixels, np.array([2, 3]))], [pixels])


def _compile_graph(graph, threads):
    ov = _import_openvino()
    steps = ov.preprocess.PrePostProcessor(graph)
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    scaling = steps.input().preprocess().convert_element_type(ov.Type.f32)
    scaling.mean([123.675, 116.28, 103.53]).scale([58.395, 57.12, 57.375])
    core = ov.Core()
    options = {
        "PERFORMANCE_HINT": "LATENCY" if threads == 1 else "THROUGHPUT",
        "NUM_STREAMS": str(threads),
        "INFERENCE_NUM_THREADS": threads,
    }
    # OpenVINO reports the CPU's capabilities even if ONEDNN_MAX_CPU_ISA limits it to AVX2.
    has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    is_avx2_only = os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2"
    options["INFERENCE_PRECISION_HINT"] = "bf16" if has_bf16 and not is_avx2_only else "f32"
    return core.compile_model(steps.build(), "CPU", options)


def _load_pixels(path, size):
    if isinstance(path, np.ndarray):
        return np.asarray(Image.fromarray(path).resize(size, Image.Resampling.BILINEAR))[None]
    with Image.open(path) as image:
        image.draft("RGB", size)
        # Resizing mode L before converting it to RGB is faster.
        converted = image if image.mode in ("L", "RGB") else image.convert("RGB")
        small = converted.resize(size, Image.Resampling.BILINEAR)
    return np.asarray(small if small.mode == "RGB" else small.convert("RGB"))[None]


class Network:
    """A classifier of files or RGB arrays, tuned for latency on one thread, else for batches."""

    def __init__(self, threads=2, use_stub=False, path=MODEL_PATH, input_size=INPUT_SIZE):
        self.size = input_size, input_size
        graph = _make_stub_graph(self.size) if use_stub else _load_graph(path, self.size)
        compiled = _compile_graph(graph, threads)
        self.threads, self.width = threads, compiled.output().shape[1]
        self.request = compiled.create_infer_request()
        self.queue = (
            _import_openvino().AsyncInferQueue(compiled, 2 * threads) if threads > 1 else None
        )

    def encode(self, paths):
        features = np.empty((len(paths), self.width), np.float32)

        def store_output(request, row):
            features[row] = request.get_output_tensor().data[0]

        if self.queue is None:
            for row, path in enumerate(paths):
                self.request.infer(_load_pixels(path, self.size), share_outputs=True)
                store_output(self.request, row)
        else:
            self.queue.set_callback(store_output)
            for row, path in enumerate(paths):
                self.queue.start_async(_load_pixels(path, self.size), row)
            self.queue.wait_all()
        return np.sign(features) * np.sqrt(np.abs(features))

    def fit(self, paths, labels):
        return self.fit_features(self.encode(paths), labels)

    def fit_features(self, features, labels):
        self.center = features.mean(axis=0)
        self.svm = sr.Svm(2.0, kernel="linear", balance=True, n_jobs=self.threads)
        self.svm.fit(self.normalize(features), labels)
        return self

    def predict(self, paths):
        return self.svm.classes_[self.compute_scores(self.encode(paths)).argmax(axis=1)]

    def compute_scores(self, features):
        # Bypass `predict`, whose input validation would dominate the time for one image.
        return self.svm.compute_scores(self.normalize(features))

    def normalize(self, features):
        centered = features - self.center
        return centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-12)
