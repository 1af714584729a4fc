"""Pixel errors of maps of parcel mosaics: python benches/borders.py EUROSAT5"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import markdown_table
import numpy as np
import rasterio
import scenerec_rs as sr
from mosaics import build_parcel_mosaic
from scenerec_rs.maps import mapping
from scenerec_rs.maps.grid import Axis

SIDE, MOSAIC_COUNT = 2048, 3


def measure_error(model, pixels, reference):
    with tempfile.TemporaryDirectory() as directory:
        result = sr.classify_raster(model, pixels, Path(directory, "map.tif"))
        with rasterio.open(result.files.classes) as class_map:
            classes = class_map.read(1)
    indices = Axis(SIDE, result.window, result.stride).sample_indices(SIDE)
    return np.mean(classes[np.ix_(indices, indices)] != 1 + reference)


def main(root):
    data = sr.load_dataset(root)
    model = sr.SceneClassifier(sr.FisherVector(xy=False, layout=None), random_state=0)
    model.fit(data.train.paths, data.train.labels)
    targets = np.searchsorted(model.classes_, data.test.labels)
    markdown_table.print_header("Pixel errors", "parcels", "central window", "covering windows")
    for name, step in {"any size": 1, "whole tiles": 64}.items():
        mosaics = [
            build_parcel_mosaic(data.test.paths, targets, SIDE, seed, step)
            for seed in range(MOSAIC_COUNT)
        ]
        with patch.object(mapping, "combine_windows", lambda block_rows, _: block_rows):
            central = [measure_error(model, *mosaic) for mosaic in mosaics]
        combined = [measure_error(model, *mosaic) for mosaic in mosaics]
        markdown_table.print_row(name, f"{np.mean(central):.4f}", f"{np.mean(combined):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
