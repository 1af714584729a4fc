"""A collection of images with a byte-bounded cache of their decoded pixels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

from .._base.errors import ImageError
from ..images.decode_options import DecodeOptions
from ..images.inputs import LazyStack, select_images
from ..images.levels import LEVEL_SAMPLE_SIZE, STANDARD_BANDS, BandSummary, Levels, summarize_bands
from ..images.raw import Raw
from ..images.reading import (
    DecodedImage,
    InvalidImage,
    get_source_name,
    load_pixels,
    read_raw,
    wrap_image_errors,
)
from .extraction import Decode, get_decoded_images
from .loop import Runner, ignore_error

CACHE_BYTES = 240 << 20
# Preloading stops with this fraction of the cache free, so that its last step rarely overflows.
_RESERVE_FRACTION, _STEP_IMAGE_COUNT = 1 / 6, 64
# A larger high-bit-depth image is read again once the intensity range is known.
_MAX_RAW_BYTES = 4 << 20


class ImageCollection(Sequence[Any]):
    """Items are cache entries, or sources if not cached. Every job accepts both."""

    def __init__(
        self, sources: Sequence[Any], options: DecodeOptions | None, cache_bytes: int = CACHE_BYTES
    ) -> None:
        self.sources, self.options, self.cache_bytes = sources, options, cache_bytes
        self.cache: dict[int, DecodedImage | Raw | InvalidImage] = {}
        self._used_bytes = 0

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: Any) -> Any:
        return self.cache.get(index) or self.sources[index]

    @property
    def levels(self) -> Levels | None:
        return self.options.levels if self.options else None

    @property
    def errors(self) -> list[ImageError]:
        """The errors of the preloaded images, sorted by index."""
        entries = ((index, self.cache[index]) for index in sorted(self.cache))
        return [ImageError(e.name, e.reason, i) for i, e in entries if isinstance(e, InvalidImage)]

    def select(self, indices: Sequence[int]) -> list[Any]:
        missing = iter(select_images(self.sources, [i for i in indices if i not in self.cache]))
        return [self.cache.get(index) or next(missing) for index in indices]

    def share_cache(self, other: ImageCollection, indices: Sequence[int]) -> None:
        """Reuse the entries of `other` at `indices`, if both decode 8-bit images identically."""
        options, other_options = self.options, other.options
        if not options or not other_options or not other.cache or not other_options.levels:
            return
        is_default = (
            other_options.levels.is_default and (options.levels or other_options.levels).is_default
        )
        if is_default and options.cache_key == other_options.cache_key:
            self.options = replace(options, levels=other_options.levels)
            for index, other_index in enumerate(indices):
                self._store(index, other.cache[other_index])

    def with_fine_detail(self) -> ImageCollection:
        """Return a collection that decodes with `fine_detail`, and shares the entries that can."""
        assert self.options
        images = ImageCollection(
            self.sources, replace(self.options, fine_detail=True), self.cache_bytes
        )
        images.cache = {
            index: image
            for index, image in self.cache.items()
            if not isinstance(image, DecodedImage) or image.is_full_size or image.detail is not None
        }
        images._used_bytes = sum(map(_count_bytes, images.cache.values()))
        return images

    def decode_and_cache(self, indices: Sequence[int], n_jobs: int | None) -> list[Any]:
        """Like `decode`, but also caches the images that fit."""
        images = self.decode(indices, n_jobs)
        for index, image in zip(indices, images, strict=True):
            self._store(index, image)
        return images

    def decode(self, indices: Sequence[int], n_jobs: int | None) -> list[Any]:
        """A `DecodedImage` or an `Unusable` for each index."""
        assert self.options
        job = Decode(self.options, partial(load_pixels, options=self.options))
        batches = Runner(n_jobs, ignore_error).map_indices(job, self, indices)
        return [image for batch in batches for image in get_decoded_images(batch)]

    def preload(self, order: Sequence[int], n_jobs: int | None) -> None:
        """Cache a prefix of `order`, and learn the levels from it unless the options have them.

        The prefix does not depend on `n_jobs`.
        """
        if self.options is None:
            return
        if self.options.levels is None:
            self._learn_levels(self.options, order[:LEVEL_SAMPLE_SIZE], n_jobs)
        for step in batched(order, _STEP_IMAGE_COUNT, strict=False):
            is_full = self._used_bytes > (1 - _RESERVE_FRACTION) * self.cache_bytes
            indices = [
                index
                for index in step
                if isinstance(self.cache.get(index), Raw) or not (is_full or index in self.cache)
            ]
            self.decode_and_cache(indices, n_jobs)

    def _learn_levels(
        self, options: DecodeOptions, indices: Sequence[int], n_jobs: int | None
    ) -> None:
        """8-bit grey and RGB images need no levels, so they are cached decoded. Others stay raw."""
        default_options, summaries = replace(options, levels=Levels()), []

        def load(source: Any) -> Any:
            with wrap_image_errors(source):
                raw = read_raw(source, options)
                summary = summarize_bands(raw)
            if summary.bands == STANDARD_BANDS and summary.extremes is None:
                return load_pixels(raw, default_options)
            return raw if raw.values.nbytes <= _MAX_RAW_BYTES else None, summary

        for batch in Runner(n_jobs, ignore_error).map_indices(Decode(options, load), self, indices):
            for index, image in zip(batch.indices, get_decoded_images(batch), strict=True):
                if not isinstance(image, InvalidImage):
                    image, summary = (
                        (image, BandSummary()) if isinstance(image, DecodedImage) else image
                    )
                    summaries.append(summary)
                self._store(index, image)
        self.options = replace(options, levels=(levels := Levels.learn(summaries)))
        for index, image in list(self.cache.items()):
            if levels.bands != STANDARD_BANDS and isinstance(image, DecodedImage):
                self._store(index, None)

    def _store(self, index: int, image: DecodedImage | Raw | InvalidImage | None) -> None:
        """Replace the entry, or remove it if `image` is None or does not fit."""
        self._used_bytes -= _count_bytes(self.cache.pop(index, None))
        if image is None or self._used_bytes + _count_bytes(image) > self.cache_bytes:
            return
        is_lazy = isinstance(self.sources, LazyStack)
        name = get_source_name(None if is_lazy else self.sources[index], index)
        if isinstance(image, InvalidImage):
            image = InvalidImage(name, image.reason)
        self.cache[index] = image._replace(name=name) if isinstance(image, DecodedImage) else image
        self._used_bytes += _count_bytes(image)


def _count_bytes(image: DecodedImage | Raw | InvalidImage | None) -> int:
    return image[0].nbytes if isinstance(image, DecodedImage | Raw) else 0
