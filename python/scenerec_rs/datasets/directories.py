"""Inference of splits, classes and groups from the directory structure."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from .._base.text import format_count
from .names import (
    EVALUATION_SPLITS,
    format_examples,
    get_affix_words,
    parse_exact_split,
    parse_split_name,
)
from .options import LEAF, LayoutError, Suggestion
from .tree import Directory

EXPECTED_LAYOUTS = (
    "expected ROOT/CLASS/images, or ROOT/train/CLASS/images and ROOT/test/CLASS/images, "
    "or images with a table that has file and label columns"
)


class ImageDirectory(NamedTuple):
    """A directory that directly contains images."""

    directory: Directory
    # The split of the enclosing split directory, or "".
    split: str
    # The directory names from the root to this one, excluding split directories.
    levels: tuple[str, ...]


def iter_image_directories(
    directory: Directory, split: str = "", levels: tuple[str, ...] = ()
) -> Iterator[ImageDirectory]:
    if directory.images:
        yield ImageDirectory(directory, split, levels)
    children = [child for child in directory.subdirectories if child.image_count]
    split_names = _find_split_directories([child.name for child in children], split)
    for child in children:
        if child.name in split_names or parse_exact_split(child.name) == "unlabelled":
            yield from iter_image_directories(child, parse_split_name(child.name), levels)
        else:
            yield from iter_image_directories(child, split, (*levels, child.name))


def _find_split_directories(names: list[str], outer_split: str) -> set[str]:
    """Return the `names` that are splits. Among class names, "train" or "test_tube" is a class."""
    splits = {name: split for name in names if (split := parse_split_name(name))}
    if len(names) == 1:
        is_repeat = splits.get(names[0]) == outer_split
        return (
            set(names) if is_repeat or (parse_exact_split(names[0]) and not outer_split) else set()
        )
    train_affixes = {get_affix_words(name) for name, split in splits.items() if split == "train"}
    is_paired = any(
        get_affix_words(name) in train_affixes
        for name in splits
        if splits[name] in EVALUATION_SPLITS
    )
    are_all_splits = len(splits) == len(names) and len(set(splits.values())) > 1
    return set(splits) if is_paired or are_all_splits else set()


def get_names_at_level(entries: list[ImageDirectory], level: int | str) -> dict[Path, str]:
    """Map each image to its directory name at `level`, omitting images at a lower depth."""
    if level == LEAF:
        start = _count_common_prefix([entry.levels[:-1] for entry in entries if entry.levels])
        return _map_images_to_names(entries, ["/".join(entry.levels[start:]) for entry in entries])
    return _map_images_to_names(
        entries, ["".join(entry.levels[int(level) - 1 : int(level)]) for entry in entries]
    )


def filter_usable(entries: list[ImageDirectory]) -> list[ImageDirectory]:
    """Drop unlabelled directories and, if directories define a split, those outside it."""
    splits = {entry.split for entry in entries}
    is_split = "train" in splits and not splits.isdisjoint(EVALUATION_SPLITS)
    return [
        entry for entry in entries if entry.split != "unlabelled" and (entry.split or not is_split)
    ]


def infer_directory_labels(root: Path, all_entries: list[ImageDirectory]) -> dict[Path, str]:
    """Map each image to its class. Raises LayoutError if the layout is ambiguous."""
    entries = filter_usable(all_entries)
    train_entries = [entry for entry in entries if entry.split == "train"] or entries
    levels = [entry.levels for entry in train_entries]
    # A common path prefix, or a common suffix such as images/, is not a class.
    prefix_length = _count_common_prefix([names[:-1] for names in levels])
    suffix_length = _count_common_prefix([names[:prefix_length:-1] for names in levels])
    class_levels = [names[prefix_length : len(names) - suffix_length] for names in levels]

    def make_layout_error(problem: str) -> LayoutError:
        return LayoutError(
            f"{root}: found {problem}; {EXPECTED_LAYOUTS}", *_suggest_levels(entries)
        )

    if not any(class_levels):
        if len({entry.split for entry in entries}) > 1:
            problem = f"{root}: found split directories without labels; {EXPECTED_LAYOUTS}"
            suggestion = {"class_level": 1}, "if they are classes, like their siblings"
            raise LayoutError(problem, *([suggestion] if len(entries) < len(all_entries) else []))
        examples = format_examples([image.name for image in train_entries[0].directory.images])
        raise make_layout_error(f"images ({examples}) and no labels")
    # Per class, the images directly in its directory minus those in its subdirectories.
    net_counts: Counter[str] = Counter()
    for entry, names in zip(train_entries, class_levels, strict=True):
        if not names:
            raise make_layout_error(
                f"images outside the class directories, such as {entry.directory.images[0]}"
            )
        if parse_exact_split(names[0]) in EVALUATION_SPLITS:
            raise make_layout_error(
                f"{names[0]}/, which could be a class or a split (if it is a split, move the "
                "class directories into train/)"
            )
        net_counts[names[0]] += len(entry.directory.images) * (1 if len(names) == 1 else -1)
    if nested := next(
        (names for names in class_levels if names[1:] and net_counts[names[0]] < 0),
        None,
    ):
        raise make_layout_error(
            f"several directory levels ({'/'.join(nested)}) that could be the class"
        )
    # In anomaly datasets, train/ has only good/ per product, and test/ also has defect classes.
    sublevels = {
        entry.levels[prefix_length + 1 :]
        for entry in entries
        if "".join(entry.levels[prefix_length:][:1]) in net_counts
    }
    if (
        suffix_length
        and len(sublevels - {()}) > 1
        and all(len(names) == 1 for names in class_levels)
    ):
        raise make_layout_error("several directory levels in the test set that could be the class")
    classes = _map_images_to_names(train_entries, [names[0] for names in class_levels])
    for split in EVALUATION_SPLITS if train_entries is not entries else ():
        test_entries = [entry for entry in entries if entry.split == split]
        train_class_names = [
            next(
                (name for name in entry.levels[prefix_length:] if name in net_counts),
                "",
            )
            for entry in test_entries
        ]
        directory_names = [
            "".join(entry.levels[prefix_length : prefix_length + 1]) for entry in test_entries
        ]
        # A single directory that is not a training class, such as test/images/, gives no labels.
        if any(train_class_names) or len(set(directory_names)) > 1:
            classes |= _map_images_to_names(
                test_entries,
                [
                    class_name or fallback
                    for class_name, fallback in zip(train_class_names, directory_names, strict=True)
                ],
            )
    return classes


def _suggest_levels(entries: list[ImageDirectory]) -> Iterator[Suggestion]:
    depths = {len(entry.levels) for entry in entries if entry.levels}
    levels: list[int | str] = [*range(1, max(depths, default=0) + 1)]
    for level in [*levels, LEAF] if max(depths, default=0) > 1 else levels:
        name_by_image = get_names_at_level(entries, level)
        names = list(dict.fromkeys(name_by_image.values()))
        excluded_count = sum(len(entry.directory.images) for entry in entries) - len(name_by_image)
        if len(names) > 1:
            noun = "leaf directories" if level == LEAF else "classes"
            note = f", excluding {format_count(excluded_count, 'image')}" if excluded_count else ""
            yield (
                {"class_level": level},
                f"for the {len(names)} {noun} ({format_examples(names)}){note}",
            )


def _count_common_prefix(paths: list[tuple[str, ...]]) -> int:
    """Return the length of the common prefix of `paths`."""
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))


def _map_images_to_names(entries: list[ImageDirectory], names: list[str]) -> dict[Path, str]:
    pairs = zip(entries, names, strict=True)
    return {image: name for entry, name in pairs if name for image in entry.directory.images}
