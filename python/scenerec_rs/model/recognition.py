"""Matching images against a model's training set."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.jobs import Apply, compute_fingerprint
from ..engine.loop import Runner, ignore_error
from ..images.reading import DecodedImage, load_pixels
from ..search.scan import digest_paths
from ..search.signatures import Signatures, concatenate_signatures
from ..search.verification import Verifier, make_collection
from .scene_classifier import SceneClassifier


def compute_fingerprints(model: SceneClassifier, images: Sequence[Any]) -> list[int]:
    """Compute fingerprints comparable to `model.fingerprints_`; 0 for an unreadable image."""
    compiled, (algorithm, decode_scale) = model.encoder_.get_compiled(), model.fingerprint_method_
    load: Callable[[Any], DecodedImage] = compiled.load
    if compiled.decode_options and decode_scale != 1:
        load = partial(
            load_pixels, options=compiled.decode_options.scale_working_size(decode_scale)
        )
    job = Apply(
        "Matching training images",
        load,
        lambda image, *_: compute_fingerprint(image.pixels, algorithm),
    )
    return [
        fingerprint or 0
        for fingerprint in Runner(model.n_jobs, ignore_error).iter_values(job, images)
    ]


def find_training_indices(model: SceneClassifier, images: Sequence[Any]) -> NDArray[np.intp]:
    """Return each image's training index, or -1. Each index is assigned at most once.

    A duplicate of the same size also matches, as JPEG decoders differ in their output pixels.
    """
    indices_by_fingerprint: dict[int, list[int]] = {}
    for index, fingerprint in reversed(list(enumerate(model.fingerprints_.tolist()))):
        indices_by_fingerprint.setdefault(fingerprint, []).append(index)
    indices_by_fingerprint.pop(0, None)
    fingerprints = compute_fingerprints(model, images)
    training_indices = np.array(
        [(indices_by_fingerprint.get(fingerprint) or [-1]).pop() for fingerprint in fingerprints],
        np.intp,
    )
    unassigned = {index for indices in indices_by_fingerprint.values() for index in indices}
    if model.training_index_ is None or not unassigned or (training_indices >= 0).all():
        return training_indices
    unmatched = np.flatnonzero(training_indices < 0)
    queries = model.training_index_.extract_signatures(
        [images[query_index] for query_index in unmatched.tolist()], Runner(model.n_jobs)
    )
    rows, scores, _ = model.training_index_.find_originals(queries, model.n_jobs)
    is_same_size = (queries.sizes == model.training_index_.sizes[rows]).all(axis=1)
    for query_index in np.argsort(-scores, kind="stable").tolist():
        if is_same_size[query_index] and rows[query_index] in unassigned:
            unassigned.remove(rows[query_index])
            training_indices[unmatched[query_index]] = rows[query_index]
    return training_indices


def find_training_paths(model: SceneClassifier, paths: Sequence[str]) -> dict[int, str]:
    """Return those of `paths` that trained the model, by their index in its training set."""
    if model.paths_digest_ and model.paths_digest_ == digest_paths(paths):
        return dict(enumerate(paths))
    indices = find_training_indices(model, paths).tolist()
    return {index: path for index, path in zip(indices, paths, strict=True) if index >= 0}


def find_near_duplicates(
    model: SceneClassifier, signatures: Signatures, images: Sequence[Any], paths: Sequence[str]
) -> NDArray[np.intp]:
    """Return the training index of which each image is a near-duplicate, or -1.

    The model's codes propose matches. Those whose training image is among `paths` are verified as
    any duplicate is; the others must be distinctive.
    """
    assert model.training_index_
    originals = model.training_index_.find_originals(signatures, model.n_jobs)
    matched, is_confirmed = np.flatnonzero(originals.rows >= 0).tolist(), originals.is_distinctive
    training_paths = find_training_paths(model, paths) if matched and paths else {}
    if queries := [index for index in matched if originals.rows[index] in training_paths]:
        sources = [training_paths[originals.rows[index]] for index in queries]
        stored = model.training_index_.extract_signatures(sources, Runner(model.n_jobs))
        verifier = Verifier(
            concatenate_signatures([stored, signatures.take(queries)]),
            make_collection(
                [*sources, *(images[index] for index in queries)], model.encoder_.levels_
            ),
            model.n_jobs,
        )
        pairs = [(row, len(queries) + row) for row in range(len(queries))]
        matches = verifier.verify(pair for pair in pairs if stored.usable[pair[0]])
        is_confirmed[queries] = [pair in matches for pair in pairs]
    return np.where(is_confirmed, originals.rows, -1)
