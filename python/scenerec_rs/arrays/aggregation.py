"""Aggregation of a descriptor set into one vector: Fisher vectors and VLAD."""

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._base.checks import Floats, Numbers, as_points, check_boolean, make_workers
from .vocabularies import Codebook, Gmm

# Same posterior cutoff as VLFeat.
_MIN_POSTERIOR = 1e-6


def fisher_vector(
    points: ArrayLike,
    gmm: Gmm,
    improved: bool = True,
    *,
    per_component: bool = False,
    n_jobs: int | None = -1,
) -> Floats:
    """Compute the Fisher vector of a set of descriptors.

    Parameters
    ----------
    points : array of shape (n_points, d)
        The descriptors; at least one.
    gmm : Gmm
        A mixture with means of shape (n_components, d).
    improved : bool
        Apply the signed square root, then L2-normalise the vector.
    per_component : bool
        L2-normalise each component's mean and variance blocks, between the two `improved` steps.
    n_jobs : int or None
        Number of threads; -1 uses all cores.

    Returns
    -------
    vector : float32 array of shape (2 * n_components * d,)
        All mean gradients, followed by all variance gradients.
    """
    if not isinstance(gmm, Gmm):
        raise TypeError(f"gmm must be a Gmm(means, variances, weights), got {type(gmm).__name__}")
    improved = check_boolean("improved", improved)
    normalization = (improved, check_boolean("per_component", per_component), improved)
    assigner, width = gmm.make_assigner(_MIN_POSTERIOR), gmm.means.shape[1]
    return _aggregate_residuals(as_points("points", points), assigner, width, normalization, n_jobs)


def vlad(
    points: ArrayLike,
    centers: ArrayLike | Codebook,
    *,
    signed_root: bool = False,
    per_word: bool = False,
    n_jobs: int | None = -1,
) -> Floats:
    """Compute the L2-normalised VLAD vector of a set of descriptors.

    Parameters
    ----------
    points : array of shape (n_points, d)
        The descriptors; at least one.
    centers : array of shape (n_words, d), or Codebook
        The visual words.
    signed_root : bool
        Apply the signed square root before normalisation.
    per_word : bool
        L2-normalise each word's block (intra-normalisation) before the final normalisation.
    n_jobs : int or None
        Number of threads; -1 uses all cores.

    Returns
    -------
    vector : float32 array of shape (n_words * d,)
        For each word, the sum of the residuals of the descriptors assigned to it.
    """
    codebook = centers if isinstance(centers, Codebook) else Codebook(centers)
    normalization = (
        check_boolean("signed_root", signed_root),
        check_boolean("per_word", per_word),
        True,
    )
    assigner, width = codebook.make_assigner(), codebook.centers.shape[1]
    return _aggregate_residuals(as_points("points", points), assigner, width, normalization, n_jobs)


def _aggregate_residuals(
    points: Numbers,
    assigner: _core.Assigner,
    width: int,
    normalization: tuple[bool, bool, bool],
    n_jobs: int | None,
) -> Floats:
    identity = _core.Projection(width, None, None, None)
    encoder = _core.Encoder(identity, assigner, [(1, 1, 1.0)], normalization)
    out = np.empty(len(encoder), np.float32)
    encoder.encode(points, out, make_workers(n_jobs))
    return out
