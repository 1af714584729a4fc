"""Opening of GDAL datasets, restricted to local files and to formats that run no code.

GDAL opens a VRT's sources and a file's sidecars with any driver, including network drivers.
"""

import io
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import IO, Any

from .formats import get_gdal_driver, is_tiff, open_file, read_header
from .pillow_files import UNSUPPORTED_FORMAT_MESSAGE, guard_decoder
from .vrt import is_vrt, rewrite_vrt

_OPEN_LOCK = threading.Lock()
# Formats that cannot name another dataset. The last two accept any file beside a header file.
_LOCAL_DRIVERS = "HFA NITF GPKG netCDF GRIB AAIGrid GSAG GSBG GS7BG SAGA RST RRASTER LAN BT DTED SRTMHGT USGSDEM BMP GIF WEBP PNM ENVI EHdr"  # noqa: E501
_ERDAS_SIGNATURE = b"EHFA_HEADER_TAG\0"
_MAX_NESTING_DEPTH = 16
# GDAL ignores the case of sidecar names in directories of up to 1,000 entries.
_MAX_LISTED_ENTRIES = 1024
# GDAL's virtual file systems, UNC paths, and inline XML.
_NONLOCAL_PATH = re.compile(r"^[/\\](vsi|[/\\])|<", re.IGNORECASE)


def open_dataset(path: str, driver: str | list[str]) -> Any:
    """Open a rasterio dataset without `NotGeoreferencedWarning`, and without checks."""
    import rasterio
    from rasterio.errors import NotGeoreferencedWarning

    with _OPEN_LOCK, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        if isinstance(driver, str):
            return rasterio.open(path, driver=driver)
        with rasterio.env.env_ctx_if_needed():
            return rasterio.io.DatasetReader(path, driver=driver)


def is_dataset(source: object) -> bool:
    return hasattr(source, "read_masks")


def get_file_path(file: IO[bytes]) -> str | None:
    """The absolute path whose content is that of `file`, if there is one."""
    if isinstance(getattr(file, "raw", file), io.FileIO) and isinstance(file.name, str | bytes):
        with suppress(OSError):
            if os.path.samestat(os.fstat(file.fileno()), os.stat(file.name)):
                return os.path.abspath(os.fsdecode(file.name))
    return None


def has_sidecar(file: IO[bytes], suffixes: tuple[str, ...] = (".msk", ".aux.xml")) -> bool:
    path = get_file_path(file)
    return path is not None and any(os.path.isfile(path + suffix) for suffix in suffixes)


@contextmanager
def open_local(file: IO[bytes], driver: str | None = None) -> Iterator[Any]:
    """Open `file` as a rasterio dataset. Only a file on disk may refer to other files."""
    import rasterio

    with ExitStack() as stack:
        driver, path = driver or get_gdal_driver(read_header(file)), get_file_path(file)
        # rasterio requires UTF-8 paths, which excludes surrogate escapes.
        if path and path == path.encode(errors="replace").decode():
            yield stack.enter_context(_LocalOpener(stack).open_path(path, driver))
        elif driver:
            file.seek(0)
            memory = stack.enter_context(rasterio.MemoryFile(file.read()))
            yield stack.enter_context(_open_checked(memory.name, driver))
        else:
            raise ValueError(UNSUPPORTED_FORMAT_MESSAGE)


def _open_checked(path: str, driver: str | None) -> Any:
    try:
        with guard_decoder():
            dataset = open_dataset(path, driver or _LOCAL_DRIVERS.split())
    except ValueError as error:
        if driver is None:
            raise ValueError(UNSUPPORTED_FORMAT_MESSAGE) from error
        raise
    # GDAL opens this file as soon as the mask is queried.
    if any(key.upper().startswith("OVERVIEW_FILE") for key in dataset.tags(ns="OVERVIEWS")):
        dataset.close()
        raise ValueError("its OVERVIEW_FILE metadata names another dataset; remove that item")
    return dataset


class _LocalOpener:
    """Checks a file and all that it refers to. `stack` owns the rewritten VRTs."""

    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.source_names: dict[str, str] = {}

    def open_path(self, path: str, driver: str | None = None, depth: int = 0) -> Any:
        import rasterio

        if depth > _MAX_NESTING_DEPTH:
            raise ValueError(f"sources are cyclic, or nested over {_MAX_NESTING_DEPTH} deep")
        with open_file(path) as file:
            driver = driver or get_gdal_driver(read_header(file))
            xml = file.read() if driver is None and is_vrt(file) else None
        if xml is None:
            self._check_sidecars(path, depth)
            return _open_checked(path, driver)
        directory = os.path.dirname(os.path.realpath(path))
        xml = rewrite_vrt(xml, directory, lambda source: self._resolve_source(source, depth + 1))
        return _open_checked(
            self.stack.enter_context(rasterio.MemoryFile(xml, ext="vrt")).name, "VRT"
        )

    def _resolve_source(self, source: str, depth: int) -> str:
        """Return a dataset name that opens `source` only with the driver that was checked."""
        path = os.path.abspath(source)
        if _NONLOCAL_PATH.search(path) or "?" in path or not os.path.isfile(path):
            raise ValueError(f"the VRT source {source!r} is missing or is not a local file")
        if path not in self.source_names:
            with self.open_path(path, None, depth) as dataset:
                self.source_names[path] = (
                    dataset.name if dataset.driver == "VRT" else f"vrt://{path}?if={dataset.driver}"
                )
        return self.source_names[path]

    def _check_sidecars(self, path: str, depth: int) -> None:
        directory, name = os.path.split(path)
        bases = [
            (name, ".msk"),
            (name, ".ovr"),
            (name, ".aux"),
            (os.path.splitext(name)[0], ".aux"),
        ]
        names = {base + spelling for base, suffix in bases for spelling in (suffix, suffix.upper())}
        lowered = {name.lower() for name in names}
        with suppress(OSError), os.scandir(directory) as entries:
            listed = islice(entries, _MAX_LISTED_ENTRIES)
            names |= {entry.name for entry in listed if entry.name.lower() in lowered}
        for sidecar_name in names - {name}:
            if not os.path.isfile(sidecar := os.path.join(directory, sidecar_name)):
                continue
            with open_file(sidecar) as file:
                header = file.read(16)
            if is_tiff(header) or header == _ERDAS_SIGNATURE:
                self.open_path(sidecar, "GTiff" if is_tiff(header) else "HFA", depth + 1).close()
            # GDAL ignores the .aux files of other programs.
            elif not sidecar.lower().endswith(".aux") or header.upper().startswith(b"EHFA"):
                raise ValueError(f"its sidecar {sidecar_name} is not a TIFF or ERDAS file")
