"""`Backbone`: a pretrained network that maps decoded images to embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np

from .. import _core
from .._base.checks import Floats
from .._base.threads import map_in_threads
from ..images.raw import Size
from ..images.reading import DecodedImage
from ..storage.migrations import Record
from .graph import inspect_graph, make_graph_error
from .runtime import convert_runtime_errors, get_session


@dataclass(frozen=True)
class Backbone:
    """A serialised ONNX `graph`, its `input_size` (width, height) and its embedding's `width`."""

    name: str
    input_size: Size
    width: int
    graph: bytes = field(repr=False)

    @classmethod
    def from_graph(cls, graph: bytes, name: str) -> Self:
        """Validate `graph` by running it on a test image."""
        width, height = size = inspect_graph(graph, name).size
        rgb = np.random.default_rng(0).random((height, width, 3), np.float32)
        with convert_runtime_errors(name):
            output = get_session(graph, name).run_inference(rgb)
        if output.size == 0 or output.squeeze().ndim > 1:
            raise make_graph_error(name, f"the output has shape {output.shape}")
        backbone = cls(name, size, output.size, graph)
        backbone._check_output(output)
        return backbone

    def embed(self, images: Sequence[DecodedImage], thread_count: int) -> Floats:
        """Return shape (len(images), width). A row depends only on its image. Thread-safe."""
        embeddings = np.empty((len(images), self.width), np.float32)

        def embed_image(image: DecodedImage, workers: _core.Workers) -> Floats:
            resized = _core.resize_pixels(image.pixels, self.input_size, workers)
            with convert_runtime_errors(self.name):
                return get_session(self.graph, self.name).run_inference(convert_to_rgb(resized))

        for index, output in enumerate(map_in_threads(embed_image, images, thread_count)):
            self._check_output(output)
            embeddings[index] = output.ravel()
        return embeddings

    def to_record(self) -> Record:
        header = {"name": self.name, "width": self.width}
        return Record(header, {"graph": np.frombuffer(self.graph, np.uint8)})

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Validate the graph, but do not compile it."""
        name, width = record.header["name"], record.header["width"]
        if not isinstance(name, str) or type(width) is not int or width < 1:
            raise ValueError(f"the backbone has name={name!r} and width={width!r}")
        graph = record.arrays["graph"].tobytes()
        return cls(name, inspect_graph(graph, name).size, width, graph)

    def _check_output(self, output: Floats) -> None:
        if output.size != self.width or not np.isfinite(output).all():
            problem = "NaN or infinity" if output.size == self.width else f"shape {output.shape}"
            raise ValueError(
                f"{self.name}: the output has {problem}; "
                f"expected finite values of shape (1, {self.width})"
            )


def convert_to_rgb(pixels: Floats) -> Floats:
    """Map (height, width, bands) to 3 bands, by the same rule as the core's `as_rgb`."""
    match band_count := pixels.shape[2]:
        case 1:
            bands = [pixels[..., 0]] * 3
        case 2:
            bands = [pixels[..., 0], (pixels[..., 0] + pixels[..., 1]) / 2, pixels[..., 1]]
        case 3 | 4:
            return pixels[..., :3]
        case _:
            bounds = pairwise(band_count * third // 3 for third in range(4))
            bands = [pixels[..., start:stop].mean(axis=2) for start, stop in bounds]
    return np.stack(bands, axis=2)
