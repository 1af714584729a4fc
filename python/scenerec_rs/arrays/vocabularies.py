"""Visual vocabularies: a codebook of words, or a Gaussian mixture."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._base.checks import (
    Floats,
    Seed,
    as_floats,
    as_points,
    check_choice,
    check_integer,
    make_workers,
    resolve_seed,
)


def _copy_read_only(array: Floats) -> Floats:
    """The copy is immutable so that it cannot diverge from the core's buffer."""
    copy = array.copy()
    copy.flags.writeable = False
    return copy


class Codebook:
    """A nearest-neighbour index over visual words.

    Parameters
    ----------
    centers : array of shape (n_words, d)
        The visual words.
    search : {"exact", "kdtree"}
        Exact SIMD search, or a randomised KD-forest.
    n_trees : int
        Number of trees in the KD-forest.
    max_comparisons : int or None
        Maximum number of words that the KD-forest compares with a query point. None gives exact
        results. An integer requires `search="kdtree"`.
    random_state : int, NumPy random generator or None
        Seed for the KD-forest.

    Attributes
    ----------
    centers : float32 array of shape (n_words, d)
        A read-only copy of the words.
    """

    def __init__(
        self,
        centers: ArrayLike,
        search: str = "exact",
        *,
        n_trees: int = 2,
        max_comparisons: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        forest = None
        if max_comparisons is not None:
            max_comparisons = check_integer("max_comparisons", max_comparisons)
        if check_choice("search", search, ("exact", "kdtree")) == "kdtree":
            forest = (
                check_integer("n_trees", n_trees),
                max_comparisons,
                resolve_seed(random_state),
            )
        elif max_comparisons is not None:
            raise ValueError(f"max_comparisons={max_comparisons} requires search='kdtree'")
        self.__setstate__((as_floats("centers", centers, 2), forest))

    def __getstate__(self) -> Any:
        return self.centers, self._forest

    def __setstate__(self, state: Any) -> None:
        centers, self._forest = state
        self._index = _core.Codebook(centers, self._forest, make_workers(1))
        self.centers = _copy_read_only(centers)

    def query(
        self, points: ArrayLike, k: int = 1, *, n_jobs: int | None = -1
    ) -> tuple[NDArray[np.int64], Floats]:
        """Find the nearest words of each point.

        Parameters
        ----------
        points : array of shape (n_points, d)
            The query points.
        k : int
            Number of neighbours, at most `n_words`.
        n_jobs : int or None
            Number of threads; -1 uses all cores.

        Returns
        -------
        indices : int64 array of shape (n_points, k)
            Row indices into `centers`, nearest first.
        squared_distances : float32 array of shape (n_points, k)
            The squared Euclidean distances.
        """
        return self._index.query(
            as_points("points", points), check_integer("k", k), make_workers(n_jobs)
        )

    def make_assigner(
        self, assignment: str = "hard", neighbors: int | None = 1, sigma: float = 1.0
    ) -> _core.Assigner:
        """Internal: assign each descriptor to its `neighbors` nearest words (None: all words)."""
        return self._index.make_assigner(assignment, neighbors, sigma)


class Gmm:
    """A Gaussian mixture with diagonal covariances.

    The parameters are stored as read-only float32 attributes with the same names.

    Parameters
    ----------
    means : array of shape (n_components, d)
        Component means.
    variances : array of shape (n_components, d)
        Covariance diagonals, which must be positive.
    weights : array of shape (n_components,)
        Mixing weights, which must sum to 1.

    Attributes
    ----------
    n_iter_ : int or None
        Number of EM iterations, or None if the mixture was not created by `fit_gmm`.
    converged_ : bool or None
        Whether EM met `tol` within `max_iter` iterations, or None as for `n_iter_`.
    """

    n_iter_: int | None = None
    converged_: bool | None = None

    def __init__(self, means: ArrayLike, variances: ArrayLike, weights: ArrayLike) -> None:
        self.means = _copy_read_only(as_floats("means", means, 2))
        self.variances = _copy_read_only(as_floats("variances", variances, 2))
        self.weights = _copy_read_only(as_floats("weights", weights, 1))
        self._mixture = _core.Mixture(self.means, self.variances, self.weights)

    def make_assigner(self, cutoff: float) -> _core.Assigner:
        """Internal: assign by posterior, dropping posteriors below `cutoff` times the maximum."""
        return self._mixture.make_assigner(cutoff)

    def __reduce__(self) -> Any:
        state = {"n_iter_": self.n_iter_, "converged_": self.converged_}
        return Gmm, (self.means, self.variances, self.weights), state
