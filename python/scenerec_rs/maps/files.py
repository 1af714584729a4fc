"""A map's output files, written to temporary paths and renamed together when complete."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._base.checks import Floats
from .._base.files import (
    add_path_to_errors,
    lock_output,
    make_temporary_sibling,
    publish_all,
    resolve_output_path,
)
from .._base.markers import add_marker
from ..analysis.drawing import Color, encode_image
from ..images.large import Georeference
from .geotiff import (
    CONFIDENCE_BANDS,
    GeoTiffWriter,
    make_category_xml,
    merge_sidecar,
    write_class_metadata,
)
from .grid import Axis

PREVIEW_NAME = "map preview"


class MapFiles(NamedTuple):
    """The paths of a map's files, in rename order, so `classes` never exists without the others."""

    names: Path
    confidence: Path
    preview: Path
    classes: Path

    @classmethod
    def from_output_path(cls, output: str | os.PathLike[str]) -> MapFiles:
        """Derive the paths from the class map's path, and check that they are writable."""
        resolve_output_path(output)
        path = Path(output)
        if path.suffix.lower() not in (".tif", ".tiff"):
            raise ValueError(f"{os.fspath(output)}: the map's file name must end in .tif")
        suffixes = (f"{path.suffix}.aux.xml", ".confidence.tif", ".preview.png", path.suffix)
        files = cls(*(path.with_name(path.stem + suffix) for suffix in suffixes))
        for file in files:
            resolve_output_path(file)
        return files

    @property
    def sidecars(self) -> dict[Path, Path]:
        """The overview and statistics files that viewers create, each with its raster."""
        pairs = (self.classes, "ovr"), (self.confidence, "ovr"), (self.confidence, "aux.xml")
        return {Path(f"{raster}.{suffix}"): raster for raster, suffix in pairs}


@dataclass
class MapWriter:
    files: MapFiles
    temporary_files: MapFiles
    classes: GeoTiffWriter
    confidence: GeoTiffWriter

    def append_rows(self, classes: NDArray[np.uint16], confidence: Floats) -> None:
        """Append rows to both rasters."""
        self.classes.append_rows(classes[None])
        self.confidence.append_rows(confidence)

    def finish(self, preview: Image.Image) -> None:
        self.classes.finish()
        self.confidence.finish()
        with add_path_to_errors(self.files.preview):
            data = encode_image(preview, "PNG", compress_level=1)
            self.temporary_files.preview.write_bytes(add_marker(data, PREVIEW_NAME))
        replacements = dict(
            zip(map(resolve_output_path, self.files), self.temporary_files, strict=True)
        )
        if self.classes.sidecar_path.exists():
            with add_path_to_errors(self.files.names):
                merge_sidecar(self.classes.sidecar_path, self.temporary_files.names)
        if self.confidence.sidecar_path.exists():
            sidecar = Path(f"{self.files.confidence}.aux.xml")
            replacements = {sidecar: self.confidence.sidecar_path, **replacements}
        # Remove the previous map's sidecars, which a viewer would display for the new map.
        publish_all({**dict.fromkeys(self.files.sidecars), **replacements})


@contextmanager
def open_map_writer(
    files: MapFiles,
    georeference: Georeference,
    axes: Sequence[Axis],
    names: Sequence[str],
    colors: Sequence[Color],
) -> Iterator[MapWriter]:
    """Lock `files` and yield their writer. No file is published unless `finish` is called."""
    with ExitStack() as stack:
        for path in reversed(files):
            stack.enter_context(lock_output(path))
        temporary_files = MapFiles(
            *(stack.enter_context(make_temporary_sibling(resolve_output_path(f))) for f in files)
        )
        with add_path_to_errors(files.names):
            temporary_files.names.write_bytes(make_category_xml(names))
        dtype = np.min_scalar_type(len(names))
        classes = GeoTiffWriter(
            temporary_files.classes,
            files.classes,
            georeference,
            axes,
            count=1,
            dtype=dtype,
            nodata=0,
        )
        write_class_metadata(stack.enter_context(closing(classes)), names, colors)
        profile = {"count": 2, "dtype": "float32", "nodata": np.nan}
        confidence = GeoTiffWriter(
            temporary_files.confidence, files.confidence, georeference, axes, **profile
        )
        stack.enter_context(closing(confidence)).file.descriptions = CONFIDENCE_BANDS
        yield MapWriter(files, temporary_files, classes, confidence)
