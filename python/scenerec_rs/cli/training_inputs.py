"""The dataset and the model settings of the commands that train."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..datasets import Dataset, Split, load_dataset
from ..datasets.dominant_groups import describe_dominant_groups
from ..datasets.names import parse_split_name
from ..datasets.tree import IMAGE_SUFFIXES
from ..experiments.settings import SETTINGS
from .flags import format_flag
from .inputs import get_dataset_options
from .session import Session

_MAP_SETTINGS: dict[str, Any] = {"xy": False, "layout": None}


def get_model_settings(session: Session) -> dict[str, Any]:
    settings = {name: value for name, value in vars(session.options).items() if name in SETTINGS}
    settings |= dict(session.options.set or ())
    if session.options.for_maps:
        if session.options.method not in ("fisher", "vlad") or settings.keys() & {"xy", "layout"}:
            raise ValueError(
                "--for-maps requires --method fisher or vlad, and excludes --xy and --layout"
            )
        settings |= _MAP_SETTINGS
    elif getattr(session.options, "labels", None) and session.options.method in ("fisher", "vlad"):
        settings = _MAP_SETTINGS | settings
    if "encoder__random_state" in settings:
        raise ValueError("encoder__random_state cannot be set; use --seed")
    return settings


def load_training_data(session: Session, *, require_test: bool) -> Dataset:
    options, fraction = session.options, session.options.test_fraction
    if getattr(options, "labels", None):
        return _load_raster_dataset(session, require_test)
    for name, flag in {"window_size": "--window", "max_per_class": "--max-per-class"}.items():
        if (value := getattr(options, name, None)) is not None:
            raise ValueError(f"{flag} {value} requires --labels")
    root = Path(options.data)
    if "labels" in options and root.suffix.lower() in IMAGE_SUFFIXES and root.is_file():
        raise ValueError(f"{options.data} is one image, so it needs --labels and --window")
    # A directory named "train" is already one side of a split.
    if fraction is None and not require_test and parse_split_name(root.name) == "train":
        fraction = 0
    data = load_dataset(
        options.data,
        test_fraction=fraction,
        train_per_class=options.train_per_class,
        random_state=options.seed,
        group_copies=not options.ignore_copies,
        n_jobs=options.jobs,
        **get_dataset_options(options),
    )
    dominated_classes = data.grouping.too_alike if data.grouping else []
    if require_test and 2 * len(dominated_classes) >= len(data.classes):
        raise ValueError(
            f"{options.data}: {describe_dominant_groups(dominated_classes)}, so any split "
            "would leak training images into the test set. Define groups with --group-column "
            "or --group-level, provide a test directory, or pass --ignore-copies if the "
            "images are independent"
        )
    if require_test and not data.test:
        raise ValueError(f"{options.data}: the test set is empty; add images, or use `train`")
    print_dataset_summary(session, data)
    return data


def _load_raster_dataset(session: Session, require_test: bool) -> Dataset:
    from ..maps.dataset import load_raster_dataset

    options, fraction = session.options, session.options.test_fraction
    if options.window_size is None:
        raise ValueError("--labels requires --window, the side of a training window in pixels")
    for name in (*get_dataset_options(options), "ignore_copies"):
        if getattr(options, name):
            raise ValueError(f"{format_flag(name)} cannot be combined with --labels")
    limit = {} if options.max_per_class is None else {"max_per_class": options.max_per_class}
    data = load_raster_dataset(
        options.data,
        options.labels,
        options.window_size,
        attribute=options.attribute,
        test_fraction=0 if fraction is None and not require_test else fraction,
        train_per_class=options.train_per_class,
        random_state=options.seed,
        **limit,
    )
    if require_test and not data.test:
        raise ValueError(
            f"{options.labels}: the test set is empty; label separate areas, or use `train`"
        )
    print_dataset_summary(session, data)
    return data


def assign_default_groups(session: Session, data: Dataset, split: Split) -> Split:
    """Give each ungrouped image a unique group, unless duplicate detection is pending."""
    is_grouping_final = data.grouping or getattr(session.options, "ignore_copies", False)
    if split.groups is None and is_grouping_final:
        return replace(split, groups=list(map(str, range(len(split)))))
    return split


def print_dataset_summary(session: Session, data: Dataset) -> None:
    for line in data.describe().split("\n"):
        session.print_status(line)
