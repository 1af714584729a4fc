"""`load_dataset`: reading a dataset, grouping its near-duplicates and splitting it."""

import warnings
from dataclasses import replace
from itertools import compress

import numpy as np

from .._base.checks import Seed, check_boolean, resolve_seed
from .._base.errors import DataWarning, SettingError
from ..search.scan import Scan, ScannedPaths
from .dominant_groups import find_dominant_group_members
from .options import Column, File, LayoutOptions
from .reading import read_dataset
from .records import SURPLUS_REASON, Dataset, Grouping
from .splitting import check_split_options, make_test_mask, warn_about_untested_classes


def load_dataset(
    root: File,
    *,
    test_fraction: float | None = None,
    train_per_class: int | None = None,
    random_state: Seed = 0,
    table: File | None = None,
    file_column: Column | None = None,
    label_column: Column | None = None,
    split_column: Column | None = None,
    group_column: Column | None = None,
    train_list: File | None = None,
    test_list: File | None = None,
    class_level: int | str | None = None,
    group_level: int | str | None = None,
    group_copies: bool = True,
    n_jobs: int | None = -1,
) -> Dataset:
    """Load the image paths and labels of a dataset, split into a training and a test set.

    Labels come from a table or from directory names. A predefined split (a split column, list
    files or split directories) is used if there is one. Otherwise the split is random and
    stratified, and keeps each group of images on one side. The options from `table` to
    `group_level` resolve layouts that are ambiguous.

    Parameters
    ----------
    root : str or path-like
        The dataset's directory, or a table whose images are in or below the table's directory.
    test_fraction : float, optional
        The fraction of each class that goes to the test set, in [0, 1). The default is 0.25.
        It is ignored, with a warning, if the dataset has a predefined test set.
    train_per_class : int, optional
        The number of training images per class, instead of `test_fraction`. The remaining images
        form the test set, or are excluded if the dataset has a predefined test set.
    random_state : int, RandomState or None, default=0
        The seed of the random split.
    table : str or path-like, optional
        The table of labels, relative to the dataset's directory or else to the working directory.
    file_column : str or int, optional
        The column of image names, as a heading or a 1-based index.
    label_column : str or int, optional
        The column of labels, as a heading or a 1-based index.
    split_column : str or int, optional
        The column of "train", "test" and "val" values, as a heading or a 1-based index.
    group_column : str or int, optional
        The column of group IDs, such as patient IDs, as a heading or a 1-based index.
    train_list : str or path-like, optional
        A file that lists the training images. Its path is resolved like that of `table`.
    test_list : str or path-like, optional
        A file that lists the test images. Without `train_list`, all others are training images.
    class_level : int or "leaf", optional
        The 1-based depth of the class directories below `root`, not counting split directories.
        "leaf" selects the directories that directly contain the images.
    group_level : int or "leaf", optional
        The depth of the directories whose names are the group IDs, counted like `class_level`.
    group_copies : bool, default=True
        Whether a random split of a dataset without group IDs treats near-duplicate images as
        groups. This decodes every image.
    n_jobs : int or None, default=-1
        The number of threads for near-duplicate detection. -1 uses all cores.

    Returns
    -------
    Dataset
        The training and test sets, with the source of the labels and of the split.

    Raises
    ------
    ValueError
        If an option or a table is invalid, or the layout is ambiguous. For an ambiguous layout,
        the message lists the options that resolve it.
    OSError
        If `root` does not exist or cannot be read.

    Warns
    -----
    DataWarning
        If files are excluded, a predefined split cannot be used, or a class has no test images.
    """
    fraction, count = check_split_options(test_fraction, train_per_class)
    columns = (file_column, label_column, split_column, group_column)
    options = LayoutOptions(table, *columns, train_list, test_list, class_level, group_level)
    data, seed = read_dataset(root, options), resolve_seed(random_state)
    images = data.train
    if data.test:
        if test_fraction is not None:
            message = f"{root} has a predefined test set, so the test fraction is not used"
            warnings.warn(message, DataWarning, stacklevel=2)
        is_surplus = make_test_mask(images.labels, fraction=0, train_per_class=count, seed=seed)
        excluded = {SURPLUS_REASON: int(is_surplus.sum())} if is_surplus.any() else {}
        return replace(data, train=images.where(~is_surplus), left_out=data.left_out | excluded)
    if test_fraction and count:
        raise SettingError("test_fraction", "cannot be combined with a per-class training count")
    if (
        check_boolean("group_copies", group_copies)
        and images.groups is None
        and (fraction or count)
    ):
        data = _group_near_duplicates(data, n_jobs)
        images = data.train
    is_test = make_test_mask(
        images.labels, images.groups, fraction=fraction, train_per_class=count, seed=seed
    )
    source = ""
    if fraction or count:
        warn_about_untested_classes(images.labels, is_test, is_grouped=images.groups is not None)
        source = f"a random draw of {'groups' if images.groups else 'images'} (seed {seed})"
        if data.split_source:
            source += f", because {data.split_source}"
            warnings.warn(f"{root} is split by {source}", DataWarning, stacklevel=2)
    return replace(
        data, train=images.where(~is_test), test=images.where(is_test), split_source=source
    )


def _group_near_duplicates(data: Dataset, n_jobs: int | None) -> Dataset:
    scan = Scan(data.train.paths, n_jobs)
    images = replace(data.train, paths=ScannedPaths(data.train.paths, scan))
    groups = scan.signature_set.groups if scan.signature_set else None
    groups = np.arange(len(images)) if groups is None else groups
    dominated_classes = sorted(
        set(compress(images.labels, find_dominant_group_members(images.labels, groups)))
    )
    grouping = Grouping("near-duplicates", len(images), int(groups.max()) + 1, dominated_classes)
    if dominated_classes:
        warnings.warn(grouping.warning.removeprefix("Warning: "), DataWarning, stacklevel=3)
    if grouping.groups < len(images):
        images = replace(images, groups=list(map(str, groups.tolist())))
    return replace(data, train=images, grouping=grouping)
