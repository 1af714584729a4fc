"""Validation of GDAL's virtual rasters against an allowlist."""

import os
import re
from collections.abc import Callable
from typing import IO
from xml.etree import ElementTree

# The elements and attributes of mosaics, band stacks and reprojections, in lower case. GDAL ignores
# case, and accepts an attribute in place of an element.
_ALLOWED_NAME = re.compile(
    r"""vrtdataset|vrtrasterband|maskband|raster[xy]size|block[xy]size|subclass|datatype|band
    |srs|dataaxistosrsaxismapping|coordinateepoch|geotransform|gcplist|gcp|projection|id|info
    |pixel|line|[xyz]|gcpz|metadata|mdi|key|domain|description|colorinterp|colortable|entry|c[1-4]
    |nodatavalue|hidenodatavalue|unittype|offset|scale|(simple|complex|averaged)source|resampling
    |name|source(filename|dataset|band|properties)|relativetovrt|shared|(src|dst)rect|[xy](off|size)
    |nodata|usemaskband|scale(offset|ratio)|exponent|(src|dst)(min|max)|clip|lut|colortablecomponent
    |gdalwarpoptions|warpmemorylimit|resamplealg|workingdatatype|option|(base)?transformer|maxerror
    |(approx|genimgproj|reproject|reprojection)transformer|(src|dst)(inv)?geotransform|options
    |(source|target)srs|bandlist|bandmapping|src|dst|(src|dst)(nodata(real|imag)|alphaband)""",
    re.VERBOSE,
)
_IGNORED_ELEMENTS = {
    "overview",
    "overviewlist",
    "histograms",
    "categorynames",
    "gdalrasterattributetable",
}
_SUBCLASSES = ("VRTSourcedRasterBand", "VRTWarpedDataset", "VRTWarpedRasterBand")
_METADATA_DOMAINS = ("", "IMAGE_STRUCTURE", "RPC")
_SOURCE_NAMES = ("sourcefilename", "sourcedataset")
_CRS_NAMES = ("srs", "sourcesrs", "targetsrs", "projection")
# WKT, an authority code or a PROJ string. GDAL would download a URL.
_INLINE_CRS = re.compile(r"\s*([A-Z_]+\[|\w+:[\d+]+\s*$|\+proj=|$)")


def is_vrt(file: IO[bytes]) -> bool:
    prefix = file.read(1024)
    file.seek(0)
    return b"<VRTDataset" in prefix


def rewrite_vrt(xml: bytes, directory: str, resolve_source: Callable[[str], str]) -> bytes:
    """Return validated XML, in which each source path is replaced by `resolve_source(path)`."""
    try:
        root = ElementTree.fromstring(xml)
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"damaged or truncated ({error})") from error
    for element in root.iter():
        element[:] = [child for child in element if not _is_ignored(child)]
        for name, value in [(element.tag, element.text or ""), *element.items()]:
            _check_item(name, value)
        attributes = {name.lower(): value for name, value in element.items()}
        is_source = element.tag.lower() in _SOURCE_NAMES
        if not attributes.keys().isdisjoint(_SOURCE_NAMES) or (is_source and len(element)):
            raise ValueError(f"the VRT element {element.tag} has a malformed source")
        if is_source:
            path = (element.text or "").strip()
            is_relative = attributes.get("relativetovrt", "0") != "0"
            element.text = resolve_source(os.path.join(directory, path) if is_relative else path)
            element.attrib = {}
    return ElementTree.tostring(root, "unicode").encode()


def _is_ignored(element: ElementTree.Element) -> bool:
    tag = element.tag.lower()
    return tag in _IGNORED_ELEMENTS or (
        tag == "metadata" and element.get("domain", "") not in _METADATA_DOMAINS
    )


def _check_item(name: str, value: str) -> None:
    key = name.lower()
    if (
        not _ALLOWED_NAME.fullmatch(key)
        or (key == "subclass" and value not in _SUBCLASSES)
        or (key == "domain" and value not in _METADATA_DOMAINS)
        or (key in _CRS_NAMES and not _INLINE_CRS.match(value))
    ):
        raise ValueError(
            f"the VRT uses {f'{name} {value.strip()[:60]}'.strip()}, which is not supported "
            "because a VRT can run code or open URLs; convert it with gdal_translate"
        )
