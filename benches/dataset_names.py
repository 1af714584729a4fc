"""The evaluation datasets, which are subdirectories of SCENEREC_DATA."""

from scenerec_rs.datasets import Split

SCENE_DATASETS = ("scene15", "sun8", "ucmerced", "eurosat5", "neu")
# Object recognition is out of scope, so objects20 is reported but excluded from means.
ALL_DATASETS = (*SCENE_DATASETS, "objects20")


def subsample(split, max_count):
    """Return up to `max_count` images, evenly spaced to preserve the class proportions."""
    count = min(max_count, len(split))
    indices = [index * len(split) // count for index in range(count)]
    return Split([split.paths[i] for i in indices], [split.labels[i] for i in indices])
