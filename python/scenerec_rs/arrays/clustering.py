"""Vocabulary learning: k-means and expectation-maximisation (EM)."""

import warnings
from typing import Literal, overload

from numpy.typing import ArrayLike

from .. import _core
from .._base.checks import (
    Floats,
    Seed,
    as_points,
    check_boolean,
    check_integer,
    check_number,
    make_workers,
    resolve_seed,
)
from .._base.errors import DataWarning
from .._base.text import format_count
from .vocabularies import Gmm


@overload
def kmeans(
    points: ArrayLike,
    n_clusters: int,
    *,
    max_iter: int = ...,
    tol: float = ...,
    random_state: Seed = ...,
    n_jobs: int | None = ...,
    return_n_iter: Literal[False] = ...,
) -> Floats: ...
@overload
def kmeans(
    points: ArrayLike,
    n_clusters: int,
    *,
    max_iter: int = ...,
    tol: float = ...,
    random_state: Seed = ...,
    n_jobs: int | None = ...,
    return_n_iter: Literal[True],
) -> tuple[Floats, int]: ...
def kmeans(
    points: ArrayLike,
    n_clusters: int,
    *,
    max_iter: int = 100,
    tol: float = 1.5e-3,
    random_state: Seed = 0,
    n_jobs: int | None = -1,
    return_n_iter: bool = False,
) -> Floats | tuple[Floats, int]:
    """Cluster points with k-means.

    Parameters
    ----------
    points : array of shape (n_points, d)
        The samples.
    n_clusters : int
        Number of clusters, at most `n_points`. Too few distinct points give a `DataWarning`.
    max_iter : int
        Maximum number of iterations. Stopping here gives scikit-learn's `ConvergenceWarning`.
    tol : float
        Stop when an iteration lowers the inertia by less than this fraction.
    random_state : int, NumPy random generator or None
        Seed for the initial centres.
    n_jobs : int or None
        Number of threads; -1 uses all cores.
    return_n_iter : bool
        Also return the iteration count.

    Returns
    -------
    centers : float32 array of shape (n_clusters, d)
        The cluster centres.
    n_iter : int
        Number of iterations. Returned only if `return_n_iter` is true.
    """
    return_n_iter = check_boolean("return_n_iter", return_n_iter)
    centers, outcome = _core.kmeans(
        as_points("points", points),
        check_integer("n_clusters", n_clusters),
        check_integer("max_iter", max_iter),
        check_number("tol", tol, allow_zero=True),
        resolve_seed(random_state),
        make_workers(n_jobs),
    )
    _emit_fit_warnings("kmeans", outcome, n_clusters)
    return (centers, outcome.rounds) if return_n_iter else centers


def fit_gmm(
    points: ArrayLike,
    n_components: int,
    *,
    max_iter: int = 100,
    tol: float = 1e-4,
    variance_floor: float = 1e-6,
    random_state: Seed = 0,
    n_jobs: int | None = -1,
) -> Gmm:
    """Fit a diagonal-covariance Gaussian mixture by EM, initialised with k-means.

    Parameters
    ----------
    points : array of shape (n_points, d)
        The samples.
    n_components : int
        Number of Gaussians, at most `n_points`. Too few distinct points give a `DataWarning`.
    max_iter : int
        Maximum number of iterations. Stopping here gives scikit-learn's `ConvergenceWarning`.
    tol : float
        Stop when the mean log-likelihood changes by less than this.
    variance_floor : float
        Minimum component variance, as a fraction of the data variance in that dimension. The data
        variance is capped at 50 times a robust within-cluster variance, so that outliers and widely
        separated clusters cannot inflate the floor.
    random_state : int, NumPy random generator or None
        Seed for the k-means initialisation.
    n_jobs : int or None
        Number of threads; -1 uses all cores.

    Returns
    -------
    gmm : Gmm
        The mixture, with `n_iter_` and `converged_` set.
    """
    means, variances, weights, outcome = _core.fit_gmm(
        as_points("points", points),
        check_integer("n_components", n_components),
        check_integer("max_iter", max_iter),
        check_number("tol", tol, allow_zero=True),
        check_number("variance_floor", variance_floor, allow_zero=True),
        resolve_seed(random_state),
        make_workers(n_jobs),
    )
    _emit_fit_warnings("fit_gmm", outcome, n_components)
    gmm = Gmm(means, variances, weights)
    gmm.n_iter_, gmm.converged_ = outcome.rounds, outcome.converged
    return gmm


def _emit_fit_warnings(function_name: str, outcome: _core.Outcome, cluster_count: int) -> None:
    if (distinct_count := outcome.distinct) is not None:
        points = format_count(distinct_count, "distinct point")
        message = f"only {points} for {cluster_count} clusters, so some centres are duplicates"
        warnings.warn(message, DataWarning, stacklevel=3)
    if not outcome.converged:
        # Imported lazily, because scikit-learn is slow to import.
        from sklearn.exceptions import ConvergenceWarning

        message = f"{function_name} did not converge: increase max_iter={outcome.rounds} or tol"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
