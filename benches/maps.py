"""A map's accuracy, and its time and memory by size: python benches/maps.py UCMERCED [SIDE...]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import markdown_table
import numpy as np
import rasterio
import scenerec_rs as sr
from mosaics import TILE_SIZE, write_mosaic

LAYOUTS = {"tiles": {"tiled": True}, "strips": {}}


def report_accuracy(data, models, directory):
    order = write_mosaic(directory / "mosaic.tif", data.test.paths, 32 * TILE_SIZE).ravel()
    expected = np.array(data.test.labels)[order]
    markdown_table.print_header("Accuracy on 1,024 tiles", "model", "predict", "windows on a tile")
    for name, model in models.items():
        sr.classify_raster(model, directory / "mosaic.tif", directory / "map.tif")
        with (
            rasterio.open(directory / "map.tif") as class_map,
            rasterio.open(directory / "mosaic.tif") as mosaic,
        ):
            centers = [
                mosaic.transform @ (TILE_SIZE * (x + 0.5), TILE_SIZE * (y + 0.5))
                for y, x in np.ndindex(32, 32)
            ]
            map_labels = model.classes_[np.ravel(list(class_map.sample(centers))) - 1]
        tile_labels = model.predict([data.test.paths[index] for index in order])
        markdown_table.print_row(
            name, *(f"{np.mean(labels == expected):.3f}" for labels in (tile_labels, map_labels))
        )


def report_scaling(data, model, directory, sides):
    model.save(directory / "model.npz")
    markdown_table.print_header("`scenerec map`", "side", "stored in", "seconds", "peak MB")
    for layout, profile in LAYOUTS.items():
        for side in sides:
            with rasterio.Env(GDAL_CACHEMAX=64 << 20):
                write_mosaic(
                    directory / "large.tif",
                    data.test.paths[::10],
                    side,
                    compress="zstd",
                    zstd_level=1,
                    **profile,
                )
            # A child inherits its parent's peak RSS, so /usr/bin/time spawns the command.
            command = [
                sys.executable,
                "-m",
                "scenerec_rs",
                "map",
                "model.npz",
                "large.tif",
                "-o",
                "map.tif",
            ]
            start = time.perf_counter()
            process = subprocess.run(
                ["/usr/bin/time", "-f", "%M", *command],
                cwd=directory,
                check=True,
                capture_output=True,
                text=True,
            )
            seconds, peak = time.perf_counter() - start, int(process.stderr.split()[-1]) / 1024
            markdown_table.print_row(f"{side:,}", layout, f"{seconds:.1f}", f"{peak:.0f}")


def main(root, *sides):
    data = sr.load_dataset(root)
    encoders = {"default": None, "for maps": sr.FisherVector(xy=False, layout=None)}
    models = {
        name: sr.SceneClassifier(encoder).fit(data.train.paths, data.train.labels)
        for name, encoder in encoders.items()
    }
    with tempfile.TemporaryDirectory() as directory:
        report_accuracy(data, models, Path(directory))
        report_scaling(data, models["default"], Path(directory), list(map(int, sides)))


if __name__ == "__main__":
    main(*sys.argv[1:])
