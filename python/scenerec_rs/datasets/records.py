"""The result types of `load_dataset`."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from itertools import compress
from typing import Any

from .._base.text import format_count
from ..search.scan import ScannedPaths
from .dominant_groups import describe_dominant_groups

SURPLUS_REASON = "training images past the number asked for"
# The keys of `Dataset.left_out`, which appear in JSON output, with their singular forms.
_SINGULAR_REASONS = {
    SURPLUS_REASON: "training image past the number asked for",
    "validation images, as there is a test set": "validation image, as there is a test set",
    "images in neither the training nor the test set": (
        "image in neither the training nor the test set"
    ),
    "images with no label": "image with no label",
    "raw files or map overviews": "raw file or map overview",
    "unreadable directories": "unreadable directory",
    "segmentation masks": "segmentation mask",
    "tables over the size limit": "table over the size limit",
    "rows that name no image": "row that names no image",
}


def format_exclusion(reason: str, count: int) -> str:
    """Format an item of `Dataset.left_out`, for example as "1 image with no label"."""
    singular = _SINGULAR_REASONS.get(reason) or reason.replace("features ", "feature ", 1)
    return format_count(count, singular, reason)


@dataclass(frozen=True, repr=False)
class Split:
    """The training set or the test set of a `Dataset`. `len(split)` is the number of images.

    Attributes
    ----------
    paths : list of str
        The image files. From `load_raster_dataset`, a lazy sequence of arrays.
    labels : list of str
        The class of each image.
    groups : list of str or None
        The group ID of each image, or None if the images are not grouped. Images of one group,
        such as one patient's, belong on one side of a split. Pass it as `groups` to
        `SceneClassifier.fit` and `evaluate`.
    """

    paths: list[str]
    labels: list[str]
    groups: list[str] | None = None

    def where(self, keep: Iterable[object]) -> Split:
        """Select a subset of the images.

        Parameters
        ----------
        keep : iterable of bool
            A mask with one element per image.

        Returns
        -------
        Split
            The images for which `keep` is true, in the same order.
        """
        keep = list(keep)
        groups = None if self.groups is None else list(compress(self.groups, keep))
        indices, take = list(compress(range(len(self)), keep)), getattr(self.paths, "take", None)
        # A raster's windows stay lazy.
        paths = take(indices) if take else [self.paths[index] for index in indices]
        if isinstance(self.paths, ScannedPaths):
            paths = ScannedPaths(paths, self.paths.scan)
        return Split(paths, list(compress(self.labels, keep)), groups)

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        classes = format_count(len(set(self.labels)), "class", "classes")
        return f"Split({format_count(len(self), 'image')} in {classes})"


@dataclass(frozen=True)
class Grouping:
    """Statistics of a dataset's groups. The field names are keys of `Dataset.summary()`."""

    # "near-duplicates", or the column or directory level of the group IDs.
    source: str
    # The image count and the group count.
    images: int
    groups: int
    # The classes that are dominated by one group of near-duplicates.
    too_alike: list[str]

    def describe(self) -> str:
        if self.groups == self.images:
            return f"Grouping by {self.source} merged no images."
        groups, images = format_count(self.groups, "group"), format_count(self.images, "image")
        return f"Grouping by {self.source} made {groups} of the {images}. {self.warning}".rstrip()

    @property
    def warning(self) -> str:
        if not self.too_alike:
            return ""
        return (
            f"Warning: {describe_dominant_groups(self.too_alike)}. "
            "Too few groups remain for testing, so their metrics are unreliable."
        )


@dataclass(frozen=True)
class Dataset:
    """A labelled image dataset, as returned by `load_dataset`.

    Two datasets are equal if their `train` and `test` are equal.

    Attributes
    ----------
    train : Split
        The training set.
    test : Split
        The test set, which may be empty.
    class_source : str
        A description of the source of the labels, such as "directory names".
    split_source : str
        A description of the source of the split, or "" if the dataset was not split.
    left_out : dict of str to int
        The number of excluded files, directories or table rows, by reason.
    grouping : object or None
        The groups' `source`, the counts `images` and `groups`, and `too_alike`: the classes that
        are dominated by one group of near-duplicates. None if the dataset has no group IDs and
        near-duplicate detection did not run.
    """

    train: Split
    test: Split
    class_source: str = field(default="", compare=False)
    split_source: str = field(default="", compare=False)
    left_out: dict[str, int] = field(default_factory=dict, compare=False)
    grouping: Grouping | None = field(default=None, compare=False)

    @property
    def classes(self) -> list[str]:
        """The sorted class names of the training and test sets."""
        return sorted({*self.train.labels, *self.test.labels})

    def describe(self) -> str:
        """Describe how the dataset was read.

        Returns
        -------
        str
            Up to three lines: the classes and the split, the groups, and the excluded files.
        """
        classes = format_count(len(self.classes), "class", "classes")
        if self.class_source:
            classes += f" from {self.class_source}"
        counts = {"training image": len(self.train), "test image": len(self.test)}
        images = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
        if self.test and self.split_source:
            images += f", split by {self.split_source}"
        excluded = "; ".join(format_exclusion(*item) for item in self.left_out.items())
        lines = [
            f"{classes}; {images or 'no images'}.",
            self.grouping.describe() if self.grouping else "",
            excluded and f"Excluded: {excluded}.",
        ]
        return "\n".join(filter(None, lines))

    def summary(self) -> dict[str, Any]:
        """Return the content of `describe` as JSON-serializable data.

        Returns
        -------
        dict
            The counts "classes", "train" and "test", and the attributes "class_source",
            "split_source", "left_out" and "grouping" (a dict or None).
        """
        return {
            "classes": len(self.classes),
            "class_source": self.class_source,
            "train": len(self.train),
            "test": len(self.test),
            "split_source": self.split_source,
            "left_out": self.left_out,
            "grouping": asdict(self.grouping) if self.grouping else None,
        }
