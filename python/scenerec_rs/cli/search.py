"""The `index` and `search` commands."""

import os
from collections.abc import Iterable
from typing import Any

from .._base.checks import check_integer
from .._base.files import lock_output
from .._base.text import format_count
from ..analysis.gallery import GalleryRow, render_gallery
from ..analysis.thumbnails import Thumbnail, save_page
from ..search.index import ImageIndex
from ..storage.archive import is_index_file
from .inputs import deduplicate_paths
from .output import print_json, print_line
from .output_kinds import INDEX, REPORT
from .session import Session


def write_index(session: Session) -> None:
    output = session.options.output
    session.check_outputs({output: INDEX})
    paths = deduplicate_paths(session.list_images())
    with lock_output(output):
        if is_index_file(output):
            index = session.load_estimator(output, ImageIndex)
            old_paths = set(index.paths_)
            stale_paths = {index.paths_[row] for row in index.find_stale_rows()}
            new_paths = set(index.update(paths).paths_)
            diff = new_paths - old_paths, new_paths & stale_paths, old_paths - new_paths
            changes = ": {} new, {} changed, {} removed".format(*map(len, diff))
        else:
            index, changes = build_index(session, paths), ""
        index.save(output)
    image_count = int(index.signatures_.usable.sum())
    print_line(f"Wrote {output}, with {format_count(image_count, 'image')}{changes}.")


def search_index(session: Session) -> None:
    options = session.options
    if os.path.isdir(options.index):
        raise ValueError(
            f"{options.index} is a directory, not an index; create one with `scenerec index`"
        )
    index = session.load_estimator(options.index, ImageIndex)
    queries = deduplicate_paths(session.list_images())
    session.check_outputs({options.report: REPORT}, extra_inputs=[options.index, *index.paths_])
    rows, scores = index.search(queries, check_integer("--top-k", options.top_k))
    stale_rows = report_stale_rows(session, index, set(rows[rows >= 0].tolist()))
    match_lists = [
        [
            {"path": get_image_name(index, row), "score": round(score, 4), "copy": score > 1}
            for row, score in zip(query_rows, query_scores, strict=True)
            if row >= 0 and row not in stale_rows
        ]
        for query_rows, query_scores in zip(rows.tolist(), scores.tolist(), strict=True)
    ]
    results = list(zip(queries, match_lists, strict=True))
    if options.report:
        gallery = [
            GalleryRow(
                query,
                [
                    Thumbnail(query, query, "query", is_outlined=True),
                    *map(_make_match_thumbnail, matches),
                ],
            )
            for query, matches in results
        ]
        summary = "The query is outlined. Verified duplicates come first, then similar images."
        save_page(render_gallery("Search results", summary, gallery, index), options.report)
    if options.json:
        print_json([{"query": query, "matches": matches} for query, matches in results])
        return
    session.print_csv_row(["query", "rank", "path", "score", "copy"])
    for query, matches in results:
        if not matches:
            session.print_csv_row([query, "", "", "", ""])
        for rank, match in enumerate(matches, 1):
            session.print_csv_row([query, rank, *get_csv_cells(match)])


def report_stale_rows(session: Session, index: ImageIndex, rows: Iterable[int]) -> set[int]:
    """Warn about and return the `rows` whose files have changed or been deleted.

    Listing one as a duplicate could lead the user to delete the only remaining file.
    """
    if stale_rows := index.find_stale_rows(rows):
        session.print_notice(
            f"warning: ignored {format_count(len(stale_rows), 'file')} changed or deleted since "
            f"indexing, such as {index.paths_[min(stale_rows)]}; run `scenerec index`"
        )
    return stale_rows


def build_index(session: Session, paths: list[str]) -> ImageIndex:
    return ImageIndex(on_error=session.record_skip, n_jobs=session.options.jobs).fit(paths)


def get_image_name(index: ImageIndex, row: int) -> str:
    return index.paths_[row] or f"image {row}"


def get_csv_cells(record: dict[str, Any]) -> list[object]:
    """The values of a JSON record, with booleans as "yes" and "no"."""
    return ["yes" if v is True else "no" if v is False else v for v in record.values()]


def _make_match_thumbnail(match: dict[str, Any]) -> Thumbnail:
    caption = "duplicate" if match["copy"] else f"{match['score']:.2f}"
    return Thumbnail(match["path"], match["path"], caption)
