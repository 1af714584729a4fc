"""Draw the README's overview image from real predictions: python docs/draw_overview.py"""

import tempfile
from pathlib import Path

import numpy as np
import scenerec_rs as sr
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scenerec_rs.analysis.drawing import TEXT_COLOR, load_font
from scenerec_rs.datasets.synthetic import CLASSES, LAND_COVERS, draw_land_cover, draw_scene
from scenerec_rs.maps.preview import make_class_colors
from scipy.ndimage import gaussian_filter

CELL_SIZE, MAP_SIZE = (140, 105), (336, 240)
random = np.random.default_rng(3)


def make_classification_cells():
    labels = CLASSES * 30
    model = sr.SceneClassifier().fit([draw_scene(label, random) for label in labels], labels)
    rings = 128 + 100 * np.sin(np.hypot(*np.ogrid[-72:72, -96:96]) / 3)
    images = [draw_scene(label, random) for label in ("city", "coast", "forest")]
    images.append(Image.fromarray(rings.astype(np.uint8)))
    predictions = (
        model.predict(images),
        model.predict_proba(images).max(1),
        model.familiarity(images),
    )
    return [
        (image, "unfamiliar" if familiarity < 0.05 else f"{label} {probability:.2f}")
        for image, label, probability, familiarity in zip(images, *predictions, strict=True)
    ]


def make_duplicate_cells():
    images = [draw_scene(label, random) for label in ("city", "forest") * 15]
    images += [
        ImageOps.mirror(images[0].crop((30, 20, 174, 128))),
        ImageEnhance.Brightness(images[1].reduce(2)).enhance(0.6),
    ]
    return [
        (images[row], f"group {number}, {images[row].width}x{images[row].height}")
        for number, rows in enumerate(sr.ImageIndex().fit(images).duplicates()[:2], 1)
        for row in rows[:2]
    ]


def draw_map():
    labels, size = LAND_COVERS * 30, (1400, 1000)
    model = sr.SceneClassifier(sr.FisherVector(xy=False, layout=None))
    model.fit([draw_land_cover(label, (64, 64), random) for label in labels], labels)
    class_indices = gaussian_filter(random.normal(size=(4, *size[::-1])), (0, 110, 110)).argmax(
        axis=0
    )
    raster = np.choose(
        class_indices[:, :, None], [draw_land_cover(label, size, random) for label in LAND_COVERS]
    )
    with tempfile.TemporaryDirectory() as directory:
        preview = sr.classify_raster(model, raster, Path(directory, "map.tif")).files.preview
        full_preview = Image.open(preview)
        panel = full_preview.resize(
            MAP_SIZE, box=(0, 0, full_preview.width, full_preview.width * size[1] // size[0])
        )
    # The left third shows the input raster.
    panel.paste(
        Image.fromarray(raster).resize(MAP_SIZE).crop((0, 0, MAP_SIZE[0] // 3, MAP_SIZE[1]))
    )
    return panel


def main():
    canvas = Image.new("RGB", (990, 300), "white")
    draw = ImageDraw.Draw(canvas)
    for left, title, cells in (
        (4, "Classify", make_classification_cells()),
        (326, "Find duplicates", make_duplicate_cells()),
    ):
        draw.text((left, 4), title, TEXT_COLOR, load_font(18))
        for index, (image, caption) in enumerate(cells):
            x, y = left + index % 2 * (CELL_SIZE[0] + 8), 34 + index // 2 * (CELL_SIZE[1] + 30)
            canvas.paste(image.resize(CELL_SIZE), (x, y))
            draw.text((x, y + CELL_SIZE[1] + 4), caption, TEXT_COLOR, load_font())
    draw.text((648, 4), "Map", TEXT_COLOR, load_font(18))
    canvas.paste(draw_map(), (648, 34))
    for index, (name, color) in enumerate(zip(LAND_COVERS, make_class_colors(4), strict=True)):
        draw.rectangle((648 + 84 * index, 280, 660 + 84 * index, 292), color)
        draw.text((666 + 84 * index, 278), name, TEXT_COLOR, load_font())
    canvas.save(Path(__file__).with_name("overview.png"), optimize=True)


if __name__ == "__main__":
    main()
