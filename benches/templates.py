"""Distinct images that share a background or a template. Any group among them is false."""

import edits
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

_CANVAS_SIZE, _PHOTO_SIZE, _PAGE_SIZE = (1200, 900), (400, 400), (850, 1100)
_ITEMS = ("Cable", "Bracket", "Delivery", "Filter", "Labour", "Sensor", "Switch", "Valve")


def draw_on_canvas(path, color):
    canvas = Image.new("RGB", _CANVAS_SIZE, color)
    corner = [(outer - inner) // 2 for outer, inner in zip(_CANVAS_SIZE, _PHOTO_SIZE, strict=True)]
    canvas.paste(ImageOps.fit(edits.open_image(path), _PHOTO_SIZE), corner)
    return canvas


def draw_invoice(rng):
    page, font = Image.new("RGB", _PAGE_SIZE, "white"), ImageFont.load_default(20)
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, page.width, 120), "darkgreen")
    draw.text((60, 35), "Example Supplies: invoice", "white", font_size=44)
    draw.text((60, 170), f"Invoice number {rng.integers(10**5, 10**6)}", "black", font)
    draw.text((60, 1020), "Payment is due within 30 days of the invoice date.", "black", font)
    rows = [("Item", "Quantity", "Price")] + [
        (rng.choice(_ITEMS), str(rng.integers(1, 100)), f"{rng.uniform(1, 999):.2f}")
        for _ in range(10)
    ]
    for row_index, row in enumerate(rows):
        top = 260 + 55 * row_index
        for text, (left, right) in zip(row, [(60, 460), (460, 620), (620, 790)], strict=True):
            draw.rectangle((left, top, right, top + 55), outline="black")
            draw.text((left + 14, top + 16), text, "black", font)
    return page


def write_templated_sets(photo_paths, directory, seed):
    """Return the paths of each set by its name. A set has one image per entry of `photo_paths`."""
    rng = np.random.default_rng(seed)
    generators = {
        "photos on white": lambda path: draw_on_canvas(path, "white"),
        "photos on black": lambda path: draw_on_canvas(path, "black"),
        "invoices": lambda path: draw_invoice(rng),
    }
    sets = {}
    for name, generate in generators.items():
        sets[name] = [str(directory / f"{name} {index}.jpg") for index in range(len(photo_paths))]
        for photo_path, output_path in zip(photo_paths, sets[name], strict=True):
            generate(photo_path).save(output_path, quality=90)
    return sets
