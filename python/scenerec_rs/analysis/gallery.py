"""Rows of thumbnails as one self-contained HTML page."""

from typing import NamedTuple

from ..search.index import ImageIndex
from .thumbnails import Thumbnail, fill_template, render_thumbnails

_THUMBNAIL_SIZE = 200
# These bound the size of the page. The CSV and JSON outputs are never truncated.
_MAX_ROWS, _MAX_THUMBNAILS_PER_ROW = 300, 12


class GalleryRow(NamedTuple):
    title: str
    thumbnails: list[Thumbnail]


def render_gallery(title: str, summary: str, rows: list[GalleryRow], index: ImageIndex) -> str:
    visible_rows = [
        GalleryRow(row.title, row.thumbnails[:_MAX_THUMBNAILS_PER_ROW]) for row in rows[:_MAX_ROWS]
    ]
    thumbnails = [thumbnail for row in visible_rows for thumbnail in row.thumbnails]
    render_thumbnails(thumbnails, _THUMBNAIL_SIZE, index.encoder_.levels_, index.n_jobs)
    return fill_template(
        "gallery.html",
        title=title,
        summary=summary,
        rows=visible_rows,
        omitted_image_counts=[len(row.thumbnails) - _MAX_THUMBNAILS_PER_ROW for row in rows],
        omitted_row_count=len(rows) - len(visible_rows),
    )
