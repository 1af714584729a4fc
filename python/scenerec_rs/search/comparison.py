"""Which member of a duplicate group to keep, and how the others relate to it."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from .. import _core
from .._base import progress
from .._base.checks import make_workers, resolve_thread_count
from .._base.errors import ImageError
from .._base.threads import map_in_threads
from ..images.levels import Levels
from .exact import digest_bytes, digest_pixels
from .relation import Box, FullImage, Relation, is_better_original, relate_images
from .verification import Pair

# Working sizes of the comparison: for a listing, and just before a file is moved.
_LISTING_SIZE, _MOVING_SIZE = 1024, 2048
# Each round replaces the candidate to keep by a better member, if there is one.
_MAX_ROUND_COUNT = 4


class Member(NamedTuple):
    """One image of a duplicate group.

    Attributes
    ----------
    row : int
        The image's row in the index.
    keep : bool
        Whether it is the member with the most real content, or a reference image.
    match : {"exact", "copy", "edited"}
        "exact": another member has the same bytes or pixels. "copy": it has nothing that the kept
        image lacks. "edited": it differs locally, or shows more. A kept image has the closest
        match that any member has with it.
    original_row : int
        The member that makes this one redundant, or `row` if none does.
    changed_box : tuple of 4 floats, or None
        Left, top, right and bottom of the local differences, as fractions of the image's sides.
    """

    row: int
    keep: bool
    match: Literal["exact", "copy", "edited"]
    original_row: int
    changed_box: Box | None = None


class _Result(NamedTuple):
    relation: Relation | None
    is_better: bool


def compare_members(
    groups: list[list[list[int]]],
    sources: Sequence[Any],
    reference_rows: Collection[int],
    levels: Levels | None,
    n_jobs: int | None,
) -> dict[int, Member]:
    """Each group is a list of exact classes, in order of preference among equals.

    A class that has a reference row starts with one.
    """
    thread_count, results = resolve_thread_count(n_jobs), dict[Pair, _Result]()
    # Consecutive pairs share their first image.
    load = lru_cache(2 * thread_count)(lambda row: FullImage.load(sources[row], levels))

    def compare_pair(pair: Pair, workers: _core.Workers) -> _Result:
        try:
            reference, query = map(load, pair)
        except ImageError:
            return _Result(None, False)
        relation = relate_images(reference, query, _LISTING_SIZE, workers)
        return _Result(relation, bool(relation and is_better_original(reference, query, relation)))

    def compare_pairs(pairs: Iterable[Pair]) -> None:
        new = [(a, b) for a, b in pairs if a != b and (a, b) not in results]
        with progress.track_task("Comparing duplicates", len(new)) as advance:
            computed = map_in_threads(compare_pair, new, thread_count)
            for pair, result in zip(new, computed, strict=True):
                results[pair] = result
                advance(1)

    heads = [[members[0] for members in classes] for classes in groups]
    candidates = [[row for row in rows if row in reference_rows] or rows for rows in heads]
    for _ in range(_MAX_ROUND_COUNT):
        compare_pairs((rows[0], row) for rows in candidates for row in rows)
        candidates = [_select_better(rows, results.__getitem__) for rows in candidates]
    kept_rows = [rows[0] for rows in candidates]
    compare_pairs((kept, row) for kept, rows in zip(kept_rows, heads, strict=True) for row in rows)
    return {
        member.row: member
        for kept, classes in zip(kept_rows, groups, strict=True)
        for member in _label_members(kept, classes, reference_rows, results.__getitem__)
    }


def is_redundant(duplicate_path: str, original_path: str) -> bool:
    """Whether these are two files, and the first has nothing that the second lacks."""
    paths = original_path, duplicate_path
    try:
        if os.path.samefile(*paths):
            return False
        for digest in (digest_bytes, digest_pixels):
            if (value := digest(original_path)) and value == digest(duplicate_path):
                return True
        original, duplicate = (FullImage.load(path, None) for path in paths)
    except OSError, ValueError:
        return False
    relation = relate_images(original, duplicate, _MOVING_SIZE, make_workers(1))
    return bool(relation and relation.is_redundant)


def _select_better(rows: list[int], get_result: Callable[[Pair], _Result]) -> list[int]:
    """The rows that are better than the first, by content; or the first alone."""
    contents = {}
    for row in rows[1:]:
        relation, is_better = get_result((rows[0], row))
        if relation and is_better:
            contents[row] = round(relation.content_ratio, 2)
    return sorted(contents, key=lambda row: -contents[row]) or rows[:1]


def _label_members(
    kept: int,
    classes: list[list[int]],
    reference_rows: Collection[int],
    get_result: Callable[[Pair], _Result],
) -> list[Member]:
    members = []
    for head, *twins in classes:
        relation = None if head == kept else get_result((kept, head)).relation
        original = kept if relation and relation.is_redundant else head
        if relation and relation.is_redundant:
            is_exact = relation.is_exact or bool(twins)
            members.append(Member(head, False, "exact" if is_exact else "copy", kept))
        elif head != kept:
            members.append(Member(head, False, "edited", head, relation and relation.changed_box))
        members += [Member(row, False, "exact", original) for row in twins]
    matches = {member.match for member in members if member.original_row == kept}
    has_twin = any(len(rows) > 1 and rows[0] == kept for rows in classes)
    is_exact = has_twin or any(
        head != kept and (relation := get_result((kept, head)).relation) and relation.is_exact
        for head, *_ in classes
    )
    members.append(
        Member(kept, True, "exact" if is_exact else "copy" if matches else "edited", kept)
    )
    return [
        member._replace(keep=True, original_row=member.row)
        if member.row in reference_rows
        else member
        for member in members
    ]
