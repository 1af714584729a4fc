"""Mosaics of a dataset's test images, which give a raster with ground-truth labels."""

from itertools import pairwise

import numpy as np
import rasterio
from edits import open_image
from rasterio.windows import Window

TILE_SIZE = 256


def write_mosaic(path, paths, side, seed=0, dtype="uint8", **profile):
    """Write a square GeoTIFF of repeating tiles. Return the grid of their indices in `paths`."""
    count, random = -(-side // TILE_SIZE), np.random.default_rng(seed)
    order = np.resize(random.permutation(len(paths)), (count, count))
    tiles = {
        index: np.asarray(open_image(paths[index]).convert("RGB").resize((TILE_SIZE, TILE_SIZE)))
        for index in np.unique(order)
    }
    georeference = {
        "crs": "EPSG:32611",
        "transform": rasterio.Affine(0.3, 0, 400_000, 0, -0.3, 3_800_000),
    }
    with rasterio.open(
        path,
        "w",
        "GTiff",
        side,
        side,
        3,
        dtype=dtype,
        bigtiff="if_safer",
        **georeference,
        **profile,
    ) as file:
        for row, indices in enumerate(order):
            strip = np.hstack([tiles[index] for index in indices])[: side - row * TILE_SIZE, :side]
            strip = strip.astype(dtype) * (np.iinfo(dtype).max // 255)
            file.write(
                np.moveaxis(strip, -1, 0), window=Window(0, row * TILE_SIZE, side, len(strip))
            )
    return order


def build_parcel_mosaic(paths, targets, side, seed=0, step=1):
    """Return RGB pixels and the class index of each, for single-class rectangular parcels.

    A parcel's sides are multiples of `step` from 128 to 320 pixels. It is filled with random tiles
    of its class, which start at its corner.
    """
    random, targets = np.random.default_rng(seed), np.asarray(targets)
    tiles = np.array([np.asarray(open_image(path).convert("RGB")) for path in paths])
    pixels, reference = np.zeros((side, side, 3), np.uint8), np.zeros((side, side), np.uint8)

    def draw_intervals():
        edges = np.r_[0, np.cumsum(random.choice(np.arange(128, 321, step), side // 128 + 1))]
        return [slice(start, stop) for start, stop in pairwise(edges) if start < side]

    for rows in draw_intervals():
        for columns in draw_intervals():
            reference[rows, columns] = target = random.choice(np.unique(targets))
            height, width = reference[rows, columns].shape
            grid_shape = -(-height // tiles.shape[1]), -(-width // tiles.shape[2])
            grid = tiles[random.choice(np.flatnonzero(targets == target), grid_shape)]
            pixels[rows, columns] = np.vstack([np.hstack(row) for row in grid])[:height, :width]
    return pixels, reference
