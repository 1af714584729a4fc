"""Decoding a chunk of images once, for any number of extractors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _core
from .._base.checks import Floats
from ..images.decode_options import DecodeOptions
from ..images.reading import DecodedImage, InvalidImage, load_pixels
from .jobs import Batch, Chunk, Job, Outcome, compute_fingerprint


class Decode(Job):
    """A job whose value is the `DecodedImage`, with its fingerprint.

    Pixels that take more memory than float32 at the working size are downscaled to that.
    """

    title, is_batched = "Decoding", True

    def __init__(self, options: DecodeOptions | None, loader: Callable[[Any], Any]) -> None:
        self.decode_options, self.loader = options, loader

    def run_in_core(self, images: list[Any], rows: Floats, workers: _core.Workers) -> list[Any]:
        reader = self.decode_options.jpeg_reader if self.decode_options else None
        return self.decode_in_core(reader, images, workers)

    def decode_in_core(
        self, reader: _core.JpegReader | None, images: list[Any], workers: _core.Workers
    ) -> list[Any]:
        """None for each image that is not decoded yet and that `reader` declines."""
        values = [image if isinstance(image, DecodedImage) else None for image in images]
        # `run` decodes one image per thread, as a chunk of full-size images may not fit in memory.
        if self.decode_options and self.decode_options.fine_detail:
            return [image if image and image.detail is not None else None for image in values]
        for row, decoded in enumerate(reader.read_batch(images, workers) if reader else ()):
            if decoded:
                pixels, full_size, fingerprint = decoded
                values[row] = self.downscale(
                    DecodedImage(pixels, full_size, None, fingerprint), workers
                )
        return values

    def load(self, image: Any) -> Any:
        return self.loader(image)

    def run(self, image: Any, index: int, row: Floats, workers: _core.Workers) -> Outcome:
        if not isinstance(image, DecodedImage):
            return Outcome(image)
        image = image._replace(fingerprint=compute_fingerprint(image.pixels))
        return Outcome(self.downscale(image, workers))

    def downscale(self, image: DecodedImage, workers: _core.Workers) -> DecodedImage:
        if not self.decode_options or not self.decode_options.working:
            return image
        if self.decode_options.fine_detail:
            image = image._replace(detail=image.compute_detail(workers))
        size = self.decode_options.working.of(*image.full_size)
        if image.pixels.nbytes <= 4 * math.prod(size) * image.pixels.shape[2]:
            return image
        return image._replace(pixels=_core.resize_pixels(image.pixels, size, workers))


def get_decoded_images(batch: Batch) -> list[Any]:
    """The values of a `Decode` batch, with an `Unusable` for each error."""
    errors = {error.index: InvalidImage(error.source, error.reason) for error in batch.errors}
    pairs = zip(batch.indices, batch.values, strict=True)
    return [errors.get(index, image) for index, image in pairs]


class ExtractFeatures(Decode):
    """Runs each named extractor on the decoded chunk, and puts its batch in `outputs`.

    An extractor is any `Job`, in the core or in Python. The first one sets the decoding, and gives
    the rows, errors and warnings. An image's value is its fingerprint, or 0 after an error.
    """

    def __init__(self, decode_scale: float = 1, /, **extractors: Job) -> None:
        """Images are decoded for `decode_scale` times the first extractor's working size."""
        self.arguments, self.extractors = (decode_scale, extractors), extractors
        first = next(iter(extractors.values()))
        super().__init__(first.decode_options, first.load)
        if first.decode_options and decode_scale != 1:
            options = first.decode_options.scale_working_size(decode_scale)
            super().__init__(options, partial(load_pixels, options=options))
        self.title, self.width = first.title, sum(job.width for job in extractors.values())

    def __getstate__(self) -> Any:
        return self.arguments

    def __setstate__(self, arguments: Any) -> None:
        ExtractFeatures.__init__(self, arguments[0], **arguments[1])

    def run_chunk(
        self,
        chunk: Chunk,
        workers: _core.Workers,
        into: Floats | None = None,
        thread_count: int = 1,
    ) -> Batch:
        decode = Decode(self.decode_options, self.loader)
        images = get_decoded_images(decode.run_chunk(chunk, workers, None, thread_count))
        outputs = {
            name: extractor.run_chunk(Chunk(chunk.indices, images), workers, None, thread_count)
            for name, extractor in self.extractors.items()
        }
        first = next(iter(outputs.values()))
        pairs = zip(images, first.values, strict=True)
        fingerprints = [0 if value is None else image.fingerprint for image, value in pairs]
        return Batch(chunk.indices, first.rows, fingerprints, first.errors, first.notices, outputs)
