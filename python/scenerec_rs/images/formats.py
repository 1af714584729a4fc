"""Format detection from file headers."""

import os
import stat
from typing import IO, Any

from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

from .pillow_files import JPEG_SIGNATURE, guard_decoder

JPEG_2000_SIGNATURES = (b"\0\0\0\x0cjP  \r\n\x87\n", b"\xff\x4f\xff\x51")
# GeoTIFF's pixel scale, tie points, transform and keys; GDAL's metadata and no-data value; RPCs.
GDAL_TAGS = {33550, 33922, 34264, 34735, 42112, 42113, 50844}
_JPEG_2000_COLOR_SPACES = {12: "CMYK", 18: "sYCC"}
_MAX_JPEG_2000_HEADER_BYTES = 1 << 20


def open_file(path: str | os.PathLike[str]) -> IO[bytes]:
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise ValueError("is a directory; pass its files, for example from load_dataset")
    if not stat.S_ISREG(mode):
        raise ValueError("is not a regular file")
    return open(path, "rb")


def read_header(file: IO[bytes]) -> bytes:
    file.seek(0)
    header = file.read(16)
    file.seek(0)
    if not header:
        raise ValueError("the file is empty")
    return header


def get_gdal_driver(header: bytes) -> str | None:
    """The driver name if GDAL supports windowed reads of the format, otherwise None."""
    signatures = {
        "JPEG": (JPEG_SIGNATURE,),
        "PNG": (b"\x89PNG",),
        "JP2OpenJPEG": JPEG_2000_SIGNATURES,
    }
    matches = (driver for driver, signature in signatures.items() if header.startswith(signature))
    return "GTiff" if is_tiff(header) else next(matches, None)


def is_tiff(header: bytes) -> bool:
    return header.startswith(tuple(TiffImagePlugin.PREFIXES))


def read_tiff_tags(file: IO[bytes]) -> tuple[dict[int, Any], int | None]:
    """The tags of the first directory, and the NewSubfileType of the second, if any."""
    header = read_header(file)
    with guard_decoder():
        directory = TiffImagePlugin.ImageFileDirectory_v2(header[: 16 if 43 in header[2:4] else 8])
        file.seek(directory.next)
        directory.load(file)
        tags: dict[int, Any] = dict(directory)
        if not directory.next:
            return tags, None
        file.seek(directory.next)
        directory.load(file)
        return tags, int(directory.get(Tag.NewSubfileType, 0))


def read_jpeg_2000_color_space(file: IO[bytes]) -> str | None:
    """The colour space of a JP2 file, if GDAL does not convert it to RGB."""
    if not read_header(file).startswith(JPEG_2000_SIGNATURES[0]):
        return None
    boxes, _, codestream = file.read(_MAX_JPEG_2000_HEADER_BYTES).partition(JPEG_2000_SIGNATURES[1])
    code = int.from_bytes(boxes.partition(b"colr\x01")[2][2:6])
    # GDAL converts sYCC if the SIZ marker subsamples the second component.
    return None if codestream[42:43] == b"\x02" else _JPEG_2000_COLOR_SPACES.get(code)
