"""The `duplicates` command."""

import os
import sys
from typing import Any

import numpy as np

from .._base.files import get_file_identity
from .._base.text import format_count
from ..analysis.gallery import GalleryRow, render_gallery
from ..analysis.thumbnails import Thumbnail, save_page
from ..search.comparison import Member
from ..search.index import ImageIndex
from ..storage.archive import is_archive, is_index_file
from .inputs import deduplicate_paths, expand_patterns
from .move_manifest import find_moved_files
from .moving import check_destination, move_duplicates
from .output import print_json
from .output_kinds import REPORT
from .search import build_index, get_csv_cells, get_image_name, report_stale_rows
from .session import Session

_CSV_HEADER = "group", "path", "width", "height", "largest", "keep", "match"


def list_duplicates(session: Session) -> None:
    options = session.options
    index, paths = _list_inputs(session)
    reference_paths = _list_reference_images(session, paths) if options.reference else []
    input_paths = paths + reference_paths
    session.check_outputs({options.report: REPORT}, extra_inputs=input_paths)
    if options.move_to is not None:
        check_destination(session, input_paths)
    if index is None:
        names, stale_rows = deduplicate_paths(reference_paths + paths), set[int]()
        index, roots = build_index(session, names), expand_patterns(options.paths)
    else:
        stale_rows, roots = report_stale_rows(session, index, range(len(index.paths_))), paths
        _add_missing_files(index, reference_paths, stale_rows)
        names = [get_image_name(index, row) for row in range(len(index.paths_))]

    reference_rows = _find_rows(index, reference_paths)
    groups = [
        group
        for group in index.compare_duplicates(exact=options.exact, reference_rows=reference_rows)
        if any(member.row not in reference_rows for member in group)
    ]
    compared_rows = set(np.flatnonzero(index.signatures_.usable).tolist()) - stale_rows
    summary = (
        f"Found {format_count(len(groups), 'duplicate group')}, with "
        f"{sum(map(len, groups)):,} of {format_count(len(compared_rows), 'image')}."
    )
    records = [
        [_make_record(index, names, member, member is group[0]) for member in group]
        for group in groups
    ]
    if options.report:
        _write_report(session, index, summary, groups, records)
    _print_records(session, records)
    session.print_notice(summary)
    if options.move_to is not None:
        # A failure to write the listing must occur before any file is moved.
        sys.stdout.flush()
        pairs = [
            (names[member.row], names[member.original_row])
            for group in groups
            for member in group
            if not member.keep and member.match != "edited" and member.original_row != member.row
            # An image that was indexed from memory has no file.
            if index.paths_[member.row] and index.paths_[member.original_row]
        ]
        move_duplicates(session, pairs, roots, input_paths)


def _list_inputs(session: Session) -> tuple[ImageIndex | None, list[str]]:
    """Return the index that PATH names, if any, and the image paths."""
    options = session.options
    if len(options.paths) == 1 and is_archive(options.paths[0]):
        index = session.load_estimator(options.paths[0], ImageIndex)
        paths = list(filter(None, index.paths_))
        if options.move_to is not None and (moved_paths := find_moved_files(paths)):
            raise ValueError(
                f"{options.paths[0]} lists {min(moved_paths)}, which --move-to has already moved; "
                "create an index without that directory"
            )
        return index, paths
    if index_path := next(filter(is_index_file, options.paths), None):
        raise ValueError(
            f"{index_path} is an index, so it must be the only PATH; `scenerec index` adds to it"
        )
    return None, _list_unmoved_images(session, options.paths)


def _list_reference_images(session: Session, paths: list[str]) -> list[str]:
    """Includes the `paths` under a reference directory that its scan skips, such as hidden ones."""
    arguments = expand_patterns(session.options.reference)
    prefixes = tuple(os.path.join(os.path.realpath(p), "") for p in arguments)
    if missing_path := next((p for p in arguments if not os.path.exists(p)), None):
        raise ValueError(f"--reference {missing_path} does not exist")
    contained_paths = filter(lambda path: os.path.realpath(path).startswith(prefixes), paths)
    return [*_list_unmoved_images(session, arguments), *filter(os.path.exists, contained_paths)]


def _list_unmoved_images(session: Session, arguments: list[str]) -> list[str]:
    """A moved file must not displace its original, even if a pattern such as `*` names it."""
    paths = session.list_images(arguments)
    if moved_paths := find_moved_files(paths):
        files = f"{format_count(len(moved_paths), 'file')} that --move-to has moved"
        if moved_paths.issuperset(paths):
            raise ValueError(f"{arguments[0]}: found no images except {files}")
        session.print_notice(f"warning: ignored {files}, such as {min(moved_paths)}")
    return [path for path in paths if path not in moved_paths]


def _add_missing_files(index: ImageIndex, paths: list[str], stale_rows: set[int]) -> None:
    """Add the `paths` that have no current row to `index`, in memory only."""
    indexed = {
        get_file_identity(index.paths_[row]) for row in _find_rows(index, paths) - stale_rows
    }
    if missing_paths := [path for path in paths if get_file_identity(path) not in indexed]:
        index.add(deduplicate_paths(missing_paths))


def _find_rows(index: ImageIndex, paths: list[str]) -> set[int]:
    """The rows that are the same file as one of `paths`."""
    if not (identities := set(map(get_file_identity, paths)) - {None}):
        return set()
    return {row for row, path in enumerate(index.paths_) if get_file_identity(path) in identities}


def _make_record(
    index: ImageIndex, names: list[str], member: Member, is_largest: bool
) -> dict[str, Any]:
    values = names[member.row], *index.sizes_[member.row].tolist(), is_largest
    return dict(zip(_CSV_HEADER[1:], (*values, bool(member.keep), member.match), strict=True))


def _print_records(session: Session, records: list[list[dict[str, Any]]]) -> None:
    if session.options.json:
        print_json(records)
        return
    session.print_csv_row(_CSV_HEADER)
    for number, group in enumerate(records, 1):
        for record in group:
            session.print_csv_row([number, *get_csv_cells(record)])


def _write_report(
    session: Session,
    index: ImageIndex,
    summary: str,
    groups: list[list[Member]],
    records: list[list[dict[str, Any]]],
) -> None:
    gallery = []
    for number, (group, group_records) in enumerate(zip(groups, records, strict=True), 1):
        # Kept members come first, because the gallery truncates a long row.
        thumbnails = sorted(
            map(_make_thumbnail, group, group_records, strict=True),
            key=lambda item: not item.is_outlined,
        )
        gallery.append(GalleryRow(f"Group {number}", thumbnails))
    text = (
        f"{summary} The image to keep is outlined in blue. An exact match has the same bytes or "
        "pixels as another image, and a copy has no content that the kept image lacks. An edited "
        "image differs inside the red box, or has a wider view or more detail."
    )
    if session.options.move_to is None:
        text += " No file was changed."
    else:
        text += " The paths are those before the move."
    save_page(render_gallery("Duplicates", text, gallery, index), session.options.report)


def _make_thumbnail(member: Member, record: dict[str, Any]) -> Thumbnail:
    size = f"{record['width']} x {record['height']}{', largest' * record['largest']}"
    caption = f"{'keep, ' * record['keep']}{member.match}, {size}"
    path = record["path"]
    return Thumbnail(path, path, caption, is_outlined=member.keep, highlight_box=member.changed_box)
