"""Synthetic rasters and models for the map tests."""

import numpy as np
import rasterio
import scenerec_rs as sr
from scenerec_rs.datasets.synthetic import LAND_COVERS, draw_land_cover

TILE_SIDE = 64
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 4_000_000)}
LAYOUT = np.array([[0, 0, 1, 2, 3], [3, 1, 1, 2, 0], [2, 3, 0, 0, 1]])


def draw_tiles(kinds, seed):
    random = np.random.default_rng(seed)
    return [draw_land_cover(LAND_COVERS[kind], (TILE_SIDE, TILE_SIDE), random) for kind in kinds]


def train_model(encoder, convert=np.asarray, **options):
    kinds = [0, 1, 2, 3] * 8
    images, labels = list(map(convert, draw_tiles(kinds, 0))), [LAND_COVERS[kind] for kind in kinds]
    return sr.SceneClassifier(encoder, **options).fit(images, labels)


def make_map_encoder(**options):
    return sr.FisherVector(8, xy=False, layout=None, samples_per_image=100, **options)


def write_raster(values, name="in.tif", **profile):
    height, width, count = values.shape
    with rasterio.open(
        name, "w", "GTiff", width, height, count, dtype=values.dtype, **profile
    ) as f:
        f.write(np.moveaxis(values, -1, 0))
    return name


def read_raster(name="map.tif"):
    with rasterio.open(name) as file:
        return file.read().squeeze()


def sample_tile_centers(name="map.tif"):
    """Sample the map at the centre of each tile, using the map's geotransform."""
    centers = [(TILE_SIDE * (x + 0.5), TILE_SIDE * (y + 0.5)) for y, x in np.ndindex(LAYOUT.shape)]
    with rasterio.open(name) as file:
        samples = list(file.sample([UTM["transform"] @ center for center in centers]))
    return np.reshape(samples, (*LAYOUT.shape, -1)).squeeze()
