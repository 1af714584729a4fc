"""Download of the 15-Scene dataset."""

import shutil
import tempfile
from pathlib import Path

import pooch

from .._base import progress

SCENE15_URL = "http://www-cvr.ai.uiuc.edu/ponce_grp/data/scene_categories/scene_categories.zip"
SCENE15_ARCHIVE_URL = f"https://web.archive.org/web/20070829035029/{SCENE15_URL}"
SCENE15_CHECKSUM = "md5:58828019197b2ad0a7efb472e7a85c2a"


def fetch_scene15(output_directory: Path, url: str | None = None) -> None:
    """Atomically create `output_directory`, with one subdirectory per class."""
    if output_directory.exists():
        raise ValueError(
            f"{output_directory} already exists; remove it or choose another directory"
        )
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    pooch.get_logger().setLevel("WARNING")
    with tempfile.TemporaryDirectory(
        prefix=".", dir=output_directory.parent
    ) as temporary_directory:
        archive = _download_archive(
            [url] if url else [SCENE15_URL, SCENE15_ARCHIVE_URL], temporary_directory
        )
        unpacked = Path(temporary_directory, "unpacked")
        shutil.unpack_archive(archive, unpacked)
        unpacked.rename(output_directory)


def _download_archive(urls: list[str], output_directory: str) -> str:
    """Return the path of the archive from the first URL whose content matches the checksum."""
    errors = []
    for url in urls:
        try:
            with progress.track_task("Downloading"):
                return str(pooch.retrieve(url, SCENE15_CHECKSUM, "scene15.zip", output_directory))
        except (OSError, ValueError) as error:
            errors.append(f"{url}: {error}")
    raise ValueError(f"cannot download {'; '.join(errors)}")
