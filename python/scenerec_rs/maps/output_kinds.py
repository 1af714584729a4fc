"""Recognition of the files of an earlier map."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

from .._base.markers import make_marked_kind
from .._base.outputs import OutputKind, is_output, read_prefix
from ..analysis.drawing import has_legend
from ..images.gdal_opening import open_dataset
from .files import PREVIEW_NAME, MapFiles
from .geotiff import CHECKSUM_TAG, CONFIDENCE_BANDS, is_unmodified

_SIDECAR_SIGNATURES = {".ovr": (b"II", b"MM"), ".xml": (b"<PAMDataset",)}


def get_output_kinds(files: MapFiles) -> dict[Path, OutputKind]:
    """Return the kind of every file that writing the map replaces or removes."""
    kinds = {
        files.classes: OutputKind("a scenerec class map", _is_class_map),
        files.confidence: OutputKind("a scenerec confidence map", _is_confidence_map),
        files.names: OutputKind("the class names of a scenerec map", _is_category_file),
        files.preview: OutputKind("a scenerec map preview", partial(_is_preview, files.classes)),
    }
    for sidecar, raster in files.sidecars.items():
        matches = partial(_is_sidecar, raster, kinds[raster])
        kinds[sidecar] = OutputKind(f"a sidecar of {kinds[raster].description}", matches)
    return kinds


def _is_class_map(path: Path) -> bool:
    with open_dataset(str(path), "GTiff") as file:
        return file.descriptions == ("class",) and "CLASS_1" in file.tags(1) and is_unmodified(file)


def _is_confidence_map(path: Path) -> bool:
    with open_dataset(str(path), "GTiff") as file:
        return file.descriptions == CONFIDENCE_BANDS and is_unmodified(file)


def _is_category_file(path: Path) -> bool:
    """Viewers add statistics to this file, so only the categories are compared."""
    category = ElementTree.parse(path).findtext("PAMRasterBand/CategoryNames/Category")
    return category == "no data"


def _is_preview(class_map_path: Path, path: Path) -> bool:
    if is_output(path, make_marked_kind(PREVIEW_NAME)):
        return True
    # A map without a checksum has a preview without a marker.
    with open_dataset(str(class_map_path), "GTiff") as file, Image.open(path) as image:
        return CHECKSUM_TAG not in file.tags() and has_legend(image)


def _is_sidecar(raster_path: Path, raster_kind: OutputKind, path: Path) -> bool:
    has_signature = read_prefix(path).startswith(_SIDECAR_SIGNATURES[path.suffix])
    return has_signature and is_output(raster_path, raster_kind)
