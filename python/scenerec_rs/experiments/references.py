"""Published 15-Scene accuracies, their stated settings, and our tuned settings.

Tuned settings use the method's vocabulary size, assignment and classifier. The other parameters
were selected by cross-validation on the training images.
"""

from typing import Any, NamedTuple

from ..encoders.descriptors import DenseSift, LocalColor

Settings = dict[str, Any]

# The kNN report specifies no metric. On histograms, the intersection kernel induces L1 distance.
L1: Settings = {"kernel": "intersection"}


def lacks_distance(settings: Settings) -> bool:
    """Whether `settings` selects kNN without specifying a metric."""
    return "k" in settings and "kernel" not in settings


class Method(NamedTuple):
    title: str
    reference: float | None
    method: str
    stated: Settings
    tuned: Settings


class CourseSweep(NamedTuple):
    title: str
    setting: str
    fixed: Settings
    references: dict[Any, float | None]
    # Values of `setting` for which the report also changed other settings, to unspecified values.
    unstated: tuple[Any, ...] = ()


# For settings that a report omits: hard-assignment histograms of SIFT with step 4 and bin size 4.
_BASELINE: Settings = {"xy": False, "norm": "l1", "assignment": "hard"}
_BASELINE_500 = _BASELINE | {"words": 500}
_BASELINE_KNN = _BASELINE_500 | {"k": 5, "bin-size": 16, "step": 10}
_TUNED: Settings = {
    "assignment": "hard",
    "step": 8,
    "bin-size": (2, 4, 6, 8, 12),
    "encoder__features__root": True,
    "encoder__features__smoothing": 1 / 6,
    "pca": 46,
    "mirror": True,
}
_TUNED_KNN = _TUNED | {"words": 500, "k": 5}
_RANK: Settings = {"assignment": "rank", "neighbors": 3}
# The report's soft-assignment code uses VLFeat's default bin size.
_BASELINE_RANK = _BASELINE_KNN | _RANK | {"bin-size": 3}
# Every parameter is explicit, so that the results are independent of FisherVector's defaults.
_TUNED_FISHER: Settings = {
    "words": 128,
    "encoder__features": DenseSift(8, (2, 4, 8, 16), window_size=4.0, smoothing=1 / 6, root=True),
    "color": LocalColor(8, (6,), n_words=64, pca_dims=30, weight=0.5),
    "encoder__extra": (),
    "pca": 46,
    "encoder__whiten": False,
    "mirror": True,
    "xy": True,
    "layout": ((1, 1), (3, 1, 0.7)),
    "encoder__min_size": 128,
    "encoder__max_size": 280,
    "encoder__improved": True,
    "encoder__per_component": True,
    "encoder__min_posterior": 3e-2,
    "encoder__widen": 1.0,
    "samples": 100,
    "classifier__loss": "hinge",
}
_BASELINE_FISHER = _TUNED_FISHER | {
    "words": 64,
    "encoder__features": DenseSift(4, 4, window_size=2.0, smoothing=0.0, root=False),
    "color": False,
    "pca": None,
    "mirror": False,
    "xy": False,
    "layout": None,
    "encoder__per_component": False,
}

COURSE_METHODS = [
    Method("Tiny images, 1-NN", 0.209, "tiny", {}, {"size": 12}),
    Method(
        "200 words from 50 descriptors an image, SVM",
        0.613,
        "bow",
        _BASELINE | {"words": 200, "samples": 50},
        _TUNED | {"words": 200, "samples": 50},
    ),
    Method(
        "800 words from 100 an image, xy, KD-tree, SVM",
        0.6547,
        "bow",
        _BASELINE | {"samples": 100, "xy": True, "comparisons": 100},
        _TUNED | {"samples": 100, "comparisons": 100},
    ),
    Method("500 words, 5-NN", 0.529, "bow", _BASELINE_KNN, _TUNED_KNN),
    Method(
        "500 words, 5-NN, unnormalised",
        0.505,
        "bow",
        _BASELINE_KNN | {"norm": "none"},
        _TUNED_KNN | {"norm": "none", "kernel": "chi2"},
    ),
    Method(
        "500 words, rank votes for 3 words, 5-NN",
        0.647,
        "bow",
        _BASELINE_RANK,
        _TUNED_KNN | _RANK,
    ),
    Method(
        "500 words, SVM (best lambda)",
        0.699,
        "bow",
        _BASELINE_500 | {"lambda": 1e-5},
        _TUNED | {"words": 500},
    ),
    Method(
        "Kernel codebook, SVM",
        None,
        "bow",
        _BASELINE | {"assignment": "kernel"},
        _TUNED | {"assignment": "kernel"},
    ),
    Method(
        "Codeword uncertainty, SVM",
        None,
        "bow",
        _BASELINE | {"assignment": "uncertainty"},
        _TUNED | {"assignment": "uncertainty"},
    ),
    Method("Fisher vector, SVM", 0.765, "fisher", _BASELINE_FISHER, _TUNED_FISHER),
]

_THREE_LEVELS: Settings = {"words": 400, "layout": 3, "kernel": "intersection"}
PYRAMID = Method(
    "Spatial pyramid, 3 levels, 400 words",
    0.814,
    "bow",
    _BASELINE | _THREE_LEVELS | {"step": 8},
    _TUNED | _THREE_LEVELS | {"xy": False, "norm": "l1"},
)

COURSE_SWEEPS = [
    CourseSweep(
        "k of kNN, 500 words",
        "k",
        _BASELINE_KNN,
        {1: 0.418, 2: 0.507, 4: 0.515, 5: 0.529, 10: 0.444},
    ),
    CourseSweep(
        "SVM lambda, 500 words",
        "lambda",
        _BASELINE_500,
        {10: 0.279, 1: 0.279, 0.1: 0.068, 0.01: 0.068, 1e-3: 0.655, 1e-4: 0.669, 1e-5: 0.699},
    ),
    CourseSweep(
        "Vocabulary size, 5-NN",
        "words",
        _BASELINE_KNN,
        {20: 0.408, 100: 0.429, 200: 0.46, 500: 0.529, 1000: 0.605, 5000: 0.623},
        unstated=(1000, 5000),
    ),
    CourseSweep(
        "Bin size, 500 words, 5-NN", "bin-size", _BASELINE_KNN, {8: None, 16: None, 32: None}
    ),
]
