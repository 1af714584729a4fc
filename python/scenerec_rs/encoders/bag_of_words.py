"""Histograms of visual words.

Csurka and others, "Visual categorization with bags of keypoints", 2004. Soft assignment is from
van Gemert and others, "Kernel codebooks for scene categorization", 2008.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._base.checks import Floats, check_choice, check_integer, check_number
from .._base.errors import SettingError
from .._base.named_arrays import Arrays, add_prefix
from ..arrays import Codebook, kmeans
from ..storage.registry import register
from .descriptors import DenseSift
from .local import LocalEncoder

ASSIGNMENTS = ("hard", "kernel", "uncertainty", "plausibility", "rank")
NORMS = ("none", "l1", "l2", "sqrt")


@register("BagOfWords")
@dataclass(eq=False, repr=False)
class BagOfWords(LocalEncoder):
    """Encode images as histograms of visual words.

    Also accepts the keyword parameters of
    [`LocalEncoder`][scenerec_rs.encoders.local.LocalEncoder]. The main descriptor contributes
    `n_words` features per region of `layout`.

    Parameters
    ----------
    n_words : int
        Vocabulary size.
    assignment : {"hard", "kernel", "uncertainty", "plausibility", "rank"}
        How a descriptor is assigned to words. "hard" counts the nearest word. "kernel" weights each
        neighbouring word by a Gaussian kernel of its distance, "uncertainty" normalises these
        weights to sum to 1, and "plausibility" uses only the nearest word's kernel weight. "rank"
        weights the neighbouring words by their rank.
    n_neighbors : int or None
        Number of nearest words for "kernel", "uncertainty" and "rank"; None uses all words.
    sigma : float or None
        Bandwidth of the Gaussian kernel; None estimates it from the training distances.
    norm : {"sqrt", "l1", "l2", "none"}
        Histogram normalisation. "sqrt" is the square root of the L1-normalised histogram.
    search : {"exact", "kdtree"}
        Nearest-word search: exact, or a randomised KD-forest.
    n_trees : int
        Number of trees in the KD-forest.
    max_comparisons : int or None
        Maximum number of words that the KD-forest compares with a descriptor. None gives exact
        results. An integer requires `search="kdtree"`.
    """

    _XY_WEIGHT_FACTOR = 0.7
    ENCODING = LocalEncoder.ENCODING.union(
        {"assignment", "n_neighbors", "sigma", "norm", "search", "n_trees", "max_comparisons"}
    )

    n_words: int = 800
    _: KW_ONLY
    assignment: str = "hard"
    n_neighbors: int | None = 5
    sigma: float | None = None
    norm: str = "sqrt"
    search: str = "exact"
    n_trees: int = 2
    max_comparisons: int | None = None

    @classmethod
    def from_vocabulary(cls, words: ArrayLike) -> Self:
        """Create a fitted encoder from an existing vocabulary.

        Parameters
        ----------
        words : array of shape (n_words, 128)
            Cluster centres of `dense_sift` descriptors.

        Returns
        -------
        encoder : BagOfWords
            Uses hard assignment of default `dense_sift` descriptors, and does not resize images.
        """
        centers = Codebook(words).centers
        if centers.shape[1] != 128:
            raise ValueError(f"a vocabulary array must have 128 columns, got {centers.shape[1]}")
        encoder = cls(len(centers), assignment="hard", xy=False, min_size=None, max_size=None)
        encoder.restore(add_prefix("0", _make_vocabulary_arrays(centers, centers, 0)))
        return encoder

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("assignment", self.assignment, ASSIGNMENTS)
        for name in ("n_neighbors", "n_trees", "max_comparisons"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name))
        if self.sigma is not None:
            check_number("sigma", self.sigma)
        is_exact = check_choice("search", self.search, ("exact", "kdtree")) == "exact"
        if is_exact and self.max_comparisons is not None:
            raise SettingError("max_comparisons", "requires search='kdtree'")

    def _make_default_features(self) -> DenseSift:
        return DenseSift()

    def _learn_vocabulary(self, points: Floats, size: int, seed: int) -> Arrays:
        centers = kmeans(points, size, random_state=seed, n_jobs=self.n_jobs)
        return _make_vocabulary_arrays(centers, points, seed)

    def _make_assigner(self, channel: Arrays) -> _core.Assigner:
        codebook = Codebook(
            channel["centers"],
            self.search,
            n_trees=self.n_trees,
            max_comparisons=self.max_comparisons,
            random_state=int(channel["seed"]),
        )
        estimate = channel["radius" if self.assignment in ("kernel", "plausibility") else "margin"]
        sigma = float(estimate if self.sigma is None else self.sigma)
        return codebook.make_assigner(self.assignment, self.n_neighbors, sigma)

    def _count_values_per_word(self, width: int) -> int:
        return 1

    def _get_normalization(self) -> str:
        return check_choice("norm", self.norm, NORMS)


def _make_vocabulary_arrays(centers: Floats, points: Floats, seed: int) -> Arrays:
    """Return the centres, the KD-forest seed, and two estimates of `sigma`.

    "radius" is the RMS distance to the nearest word, for kernel and plausibility assignment.
    "margin" is the root of the mean difference between the two smallest squared distances, for
    uncertainty assignment, which depends only on such differences.
    """
    subsample = points[:: 1 + len(points) // 2000]
    squared_distances = (
        Codebook(centers).query(subsample, min(2, len(centers)), n_jobs=1)[1].astype(np.float64)
    )
    radius, margin = np.sqrt(
        [
            squared_distances[:, 0].mean(),
            (squared_distances[:, -1] - squared_distances[:, 0]).mean(),
        ]
    )
    return {
        "centers": centers,
        "seed": np.array(seed, np.uint64),
        "radius": np.array(radius or 1.0),
        "margin": np.array(margin or 1.0),
    }
