"""Channels: one per descriptor type, with features that the core concatenates."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from .. import _core
from .._base.checks import Floats, as_points
from .._base.errors import ImageError
from ..images.decode_options import DecodeOptions
from ..images.levels import Levels
from ..images.reading import DecodedImage, InvalidImage, get_source_name, load_pixels
from .base import MaskedRegion


class Sample(NamedTuple):
    descriptors: Floats
    frames: Floats


class ImageDescriber:
    """Decodes images and extracts the local descriptors of every channel."""

    def __init__(
        self,
        extractors: list[_core.Extractor],
        working: _core.WorkingSize,
        levels: Levels | None,
        fine_detail: bool,
    ) -> None:
        self.describer, self.working = _core.Describer(extractors, working), working
        self.decode_options = DecodeOptions(
            working, self.describer.uses_color(), levels, fine_detail
        )

    def load(self, image: Any) -> DecodedImage:
        return load_pixels(image, self.decode_options)

    def sample(
        self, image: DecodedImage, count: int, seed: int, workers: _core.Workers
    ) -> list[Sample]:
        return [
            Sample(*arrays)
            for arrays in self.describer.sample(image.pixels, image.full_size, count, seed, workers)
        ]

    def compile(
        self, encoders: list[_core.Encoder], weights: list[float], stages: list[int]
    ) -> Channels:
        return Channels(self, _core.ImageEncoder(self.describer, encoders, weights), stages)


class Channels:
    """The compiled form of a `LocalEncoder`. `spans` has each channel's feature columns."""

    def __init__(
        self, describer: ImageDescriber, encoder: _core.ImageEncoder, stages: list[int]
    ) -> None:
        offsets = [0, *accumulate(encoder.lengths())]
        self.spans = [slice(*pair) for pair in pairwise(offsets)]
        # The range of channels that each cascade stage reads. The last stage reads all channels and
        # is omitted.
        stage_channels = (
            [channel for channel, stage in enumerate(stages) if stage <= current]
            for current in sorted(set(stages))
        )
        self.stages = [range(indices[0], indices[-1] + 1) for indices in stage_channels][:-1]
        self.image_describer, self.encoder, self.length = describer, encoder, len(encoder)
        self.writer: _core.RowWriter | None = encoder.make_writer()
        self.decode_options = describer.decode_options

    def get_column_slice(self, channels: range) -> slice:
        return slice(self.spans[channels[0]].start, self.spans[channels[-1]].stop)

    def load(self, image: Any) -> DecodedImage:
        return self.image_describer.load(image)

    def encode(self, image: DecodedImage, out: Floats, workers: _core.Workers) -> bool:
        return self.encoder.encode(image.pixels, image.full_size, out, workers)

    def encode_occluded(
        self, image: DecodedImage, regions: Sequence[MaskedRegion], workers: _core.Workers
    ) -> Floats:
        return self.encoder.encode_occluded(image.pixels, image.full_size, regions, workers)


class Precomputed:
    """A single-channel source whose inputs are descriptor arrays instead of images."""

    decode_options = None

    def load(self, image: Any) -> DecodedImage:
        if isinstance(image, DecodedImage):
            return image
        try:
            if isinstance(image, InvalidImage):
                raise ValueError(image.reason)
            return DecodedImage(as_points("a set of precomputed descriptors", image), (0, 0))
        except ValueError as error:
            raise ImageError(get_source_name(image), str(error)) from error

    def sample(
        self, image: DecodedImage, count: int, seed: int, workers: _core.Workers
    ) -> list[Sample]:
        return [Sample(*_core.sample_points(image.pixels, count, seed, workers))]

    def compile(
        self, encoders: list[_core.Encoder], weights: list[float], stages: list[int]
    ) -> PrecomputedChannel:
        return PrecomputedChannel(encoders[0])


class PrecomputedChannel(Precomputed):
    writer = None

    def __init__(self, encoder: _core.Encoder) -> None:
        self.encoder, self.length = encoder, len(encoder)

    def encode(self, image: DecodedImage, out: Floats, workers: _core.Workers) -> bool:
        self.encoder.encode(image.pixels, out, workers)
        return False

    def encode_occluded(
        self, image: DecodedImage, regions: Sequence[MaskedRegion], workers: _core.Workers
    ) -> Floats:
        raise ValueError("precomputed descriptors have no image regions to occlude")
