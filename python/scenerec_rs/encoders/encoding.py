"""`encode`: images to features, in memory or on disk."""

import os
from concurrent.futures import Executor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._base.checks import Floats
from ..engine.feature_file import write_rows
from ..engine.loop import OnError, Runner
from ..images.inputs import as_image_iterable
from .bag_of_words import BagOfWords
from .base import Encode, ImageEncoder, compute_encoder_digest
from .residual import FisherVector


def encode(
    images: Any,
    encoder: Any = None,
    *,
    n_jobs: int | None = -1,
    on_error: OnError = "raise",
    out: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
) -> Floats:
    """Encode images as feature vectors.

    Parameters
    ----------
    images : image or iterable of images
        Paths, binary files, bytes, PIL images or arrays.
    encoder : fitted encoder, fitted SceneClassifier, or array of shape (n_words, 128), optional
        The default computes Fisher vectors with the built-in vocabulary, so each row depends only
        on its image. An array is a vocabulary for square-root histograms of `dense_sift` words.
    n_jobs : int or None
        Number of threads; -1 uses all cores.
    on_error : {"raise", "skip"} or callable
        "raise" raises `ImageError` for an unreadable image. "skip" emits a `DataWarning` and writes
        a row of zeros, so that rows stay aligned with inputs. A callable also skips the image, and
        receives the `ImageError` instead of the warning being emitted.
    out : path, optional
        Write the features to this .npy file, using memory independent of the number of images.
        Repeating an interrupted call resumes it.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Run the encoding on this executor. Its workers must be able to open the paths.

    Returns
    -------
    features : float32 array of shape (n_images, n_features)
        One row per image. With `out`, a read-only memory map of the file.
    """
    if isinstance(images, str | os.PathLike) and os.path.isdir(images):
        raise ValueError(
            f"{os.fspath(images)} is a directory; pass its image files, such as "
            f"load_dataset({os.fspath(images)!r}).train.paths or sorted(Path(...).glob('*.jpg'))"
        )
    if encoder is None:
        encoder = get_default_encoder()
    elif isinstance(encoder, np.ndarray | list):
        encoder = BagOfWords.from_vocabulary(encoder)
    encoder, runner = resolve_encoder(encoder), Runner(n_jobs, on_error, executor)
    job, images = Encode(encoder), as_image_iterable(images, encoder.is_precomputed)
    if out is None:
        return runner.compute_rows(job, images)
    return write_rows(runner, job, compute_encoder_digest(encoder), images, Path(out))


@cache
def get_default_encoder() -> FisherVector:
    return FisherVector(layout=None).learn([], None, 0, "raise", use_builtin=True)


def resolve_encoder(source: Any) -> ImageEncoder:
    """Return `source` if it is a fitted encoder, or unwrap a model or a `FrozenEstimator`."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        raise ValueError(f"encoder is the path {name!r}; pass the model itself: load({name!r})")
    encoder = source.estimator if isinstance(source, FrozenEstimator) else source
    encoder = getattr(encoder, "encoder_", encoder)
    if hasattr(encoder, "fit") and not isinstance(encoder, type):
        hint = "pass the result of its fit(), or no encoder for the built-in vocabulary"
        check_is_fitted(encoder, msg=f"this %(name)s is not fitted; {hint}")
    if not isinstance(encoder, ImageEncoder):
        raise ValueError(
            "encoder must be a fitted encoder, a fitted SceneClassifier or a vocabulary array; "
            f"got {source!r}"
        )
    return encoder
