"""The base class of all encoders, and the job that runs an encoder on images."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from .. import _core
from .._base.checks import Floats
from .._base.estimator import Estimator, get_settings
from .._base.named_arrays import Arrays, add_prefix, select_prefix
from ..engine.jobs import Job, Outcome
from ..engine.loop import OnError, Runner, ignore_error
from ..images.decode_options import DecodeOptions
from ..images.inputs import as_image_iterable, as_image_sequence
from ..images.levels import Levels
from ..images.reading import DecodedImage

# A rectangle excluded from encoding: (left, top, right, bottom) as fractions of the image size.
type MaskedRegion = tuple[float, float, float, float]

BLANK_NOTICE = "is blank, so its features and label are not meaningful"


class Compiled(Protocol):
    """The validated, thread-safe runtime form of a fitted encoder."""

    length: int

    @property
    def writer(self) -> _core.RowWriter | None: ...

    @property
    def decode_options(self) -> DecodeOptions | None: ...

    def load(self, image: Any) -> DecodedImage: ...

    def encode(self, image: DecodedImage, out: Floats, workers: _core.Workers) -> bool:
        """Write the features to `out`; return whether the image is blank."""

    def encode_occluded(
        self, image: DecodedImage, regions: Sequence[MaskedRegion], workers: _core.Workers
    ) -> Floats:
        """Return a row of features for each region, which that row excludes."""


class ImageEncoder(TransformerMixin, Estimator, ABC):  # type: ignore[misc]
    """Base class of transformers from images to feature vectors."""

    n_jobs: int | None
    # The intensity range of the training images. If None, the range is computed per image.
    levels_: Levels | None = None

    @abstractmethod
    def check_settings(self) -> None:
        """Raise `ValueError` if a parameter is invalid. Reads no images."""

    @abstractmethod
    def fit(self, X: Any, y: Any = None, *, on_error: OnError = "raise") -> Self: ...

    @abstractmethod
    def get_decode_options(self) -> DecodeOptions | None:
        """Return the decode options with `levels` unset, or None for precomputed descriptors."""

    def learn(
        self,
        images: Sequence[Any],
        levels: Levels | None,
        seed: int,
        on_error: OnError,
        use_builtin: bool = False,
    ) -> Self:
        """Fit with precomputed `levels`. `use_builtin` reuses matching built-in vocabularies."""
        self.levels_ = levels
        return self

    @abstractmethod
    def get_compiled(self) -> Compiled: ...

    @property
    def is_precomputed(self) -> bool:
        """Whether the inputs are descriptor arrays instead of images."""
        return False

    def to_arrays(self) -> Arrays:
        """Return the fitted state as named arrays."""
        return add_prefix("levels", self.levels_.to_arrays()) if self.levels_ else {}

    def restore(self, arrays: Arrays) -> None:
        """Set the fitted state from the result of `to_arrays`."""
        levels = select_prefix("levels", arrays)
        self.levels_ = Levels.from_arrays(levels) if levels else None

    def transform(self, X: Any) -> Floats:
        """Encode images. `encode` has further options, such as skipping unreadable images.

        Parameters
        ----------
        X : image or iterable of images
            Paths, binary files, bytes, PIL images or arrays.

        Returns
        -------
        features : float32 array of shape (n_images, n_features)
            One row per image.
        """
        return Runner(self.n_jobs).compute_rows(
            Encode(self), as_image_iterable(X, self.is_precomputed)
        )

    def fit_transform(self, X: Any, y: Any = None, *, on_error: OnError = "raise") -> Floats:
        """Fit the encoder, then encode the same images.

        Parameters
        ----------
        X : image or iterable of images
            Paths, binary files, bytes, PIL images or arrays. An iterator is consumed once.
        y : None
            Ignored.
        on_error : {"raise", "skip"} or callable
            For an unreadable image: raise `ImageError`, warn, or call `on_error(error)`.

        Returns
        -------
        features : float32 array of shape (n_images, n_features)
            One row per image. The row of a skipped image is zero.
        """
        images = as_image_sequence(X, self.is_precomputed)
        self.fit(images, y, on_error=suppress_error_reports(on_error))
        return Runner(self.n_jobs, on_error).compute_rows(Encode(self), images)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Return the output feature names.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        names : object array of shape (n_features,)
            The lower-case class name followed by the feature index, such as "vlad0".
        """
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(self.get_compiled().length)], object)

    def __sklearn_tags__(self) -> Tags:
        return set_image_input_tags(super().__sklearn_tags__())


class Encode(Job):
    """Writes each image's features to its row. The per-image value is True for a blank image.

    `quiet` suppresses warnings, for use when another pass over the images emits them.
    """

    title, blank_notice = "Encoding", BLANK_NOTICE

    def __init__(self, encoder: ImageEncoder, quiet: bool = False) -> None:
        self.encoder, self.quiet, self.compiled = encoder, quiet, encoder.get_compiled()
        self.width, self.writer = self.compiled.length, self.compiled.writer
        self.decode_options, self.is_batched = self.compiled.decode_options, self.writer is not None
        self.reader = self.decode_options.jpeg_reader if self.decode_options else None

    def __reduce__(self) -> Any:
        return type(self), (self.encoder, self.quiet)

    def run_in_core(self, images: list[Any], rows: Floats, workers: _core.Workers) -> list[Any]:
        if self.writer is None:
            return super().run_in_core(images, rows, workers)
        # The core treats any tuple as a decoded image and emits no warnings, so other tuples and
        # images with a notice take the Python path.
        accepted = [
            None if isinstance(image, tuple) and not _is_decoded_without_notice(image) else image
            for image in images
        ]
        written = self.writer.write_rows(self.reader, accepted, rows, workers)
        return [False if is_written else None for is_written in written]

    def load(self, image: Any) -> DecodedImage:
        return self.compiled.load(image)

    def run(self, image: DecodedImage, index: int, row: Floats, workers: _core.Workers) -> Outcome:
        if self.writer is None:
            is_blank = self.compiled.encode(image, row, workers)
        else:
            is_blank = self.writer.write(image.pixels, image.full_size, row, workers)
        notice = self.blank_notice if is_blank else image.notice
        return Outcome(is_blank, None if self.quiet else notice)


def _is_decoded_without_notice(image: object) -> bool:
    return isinstance(image, DecodedImage) and not image.notice


def suppress_error_reports(on_error: OnError) -> OnError:
    """Return the `on_error` for a first pass whose skipped images a second pass reports."""
    return "raise" if on_error == "raise" else ignore_error


def compute_encoder_digest(encoder: ImageEncoder) -> bytes:
    """Hash the package version, parameters and fitted state, which determine the features."""
    digest = hashlib.sha256(ascii([version("scenerec_rs"), get_settings(encoder)]).encode())
    for name, array in sorted(encoder.to_arrays().items()):
        digest.update(name.encode() + array.tobytes())
    return digest.digest()


def set_image_input_tags(tags: Tags) -> Tags:
    tags.input_tags.two_d_array = False
    tags.input_tags.three_d_array = tags.input_tags.string = True
    return tags
