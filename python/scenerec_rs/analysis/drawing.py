"""Drawing text and legends on images, and saving them."""

import io
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from .._base.markers import write_marked

type Color = tuple[int, int, int]

TEXT_COLOR = (29, 36, 48)
LINE_HEIGHT, MARGIN = 20, 10
_SWATCH_SIZE = 14
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


@cache
def load_font(size: int = 13) -> ImageFont.FreeTypeFont:
    """Load Matplotlib's font without importing Matplotlib. Pillow's default is Latin only."""
    file = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size)


def truncate_label(text: str, max_length: int = 48) -> str:
    """`text` as one printable line of at most `max_length` characters."""
    text = "".join(char if char.isprintable() else "?" for char in " ".join(text.split()))
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def add_legend(image: Image.Image, entries: Sequence[tuple[Color, str]]) -> Image.Image:
    """Append a legend below `image`, in as many columns as fit its width."""
    column_width = (
        round(max(load_font().getlength(text) for _, text in entries)) + _SWATCH_SIZE + 2 * MARGIN
    )
    width = max(image.width, column_width + MARGIN)
    row_count = -(-len(entries) // ((width - MARGIN) // column_width))
    canvas = Image.new("RGB", (width, image.height + row_count * LINE_HEIGHT + 2 * MARGIN), "white")
    canvas.paste(image)
    draw = ImageDraw.Draw(canvas)
    for index, (color, text) in enumerate(entries):
        x, y = (
            MARGIN + index // row_count * column_width,
            image.height + MARGIN + index % row_count * LINE_HEIGHT,
        )
        draw.rectangle((x, y + 1, x + _SWATCH_SIZE, y + 1 + _SWATCH_SIZE), color, TEXT_COLOR)
        draw.text((x + _SWATCH_SIZE + 6, y), text, TEXT_COLOR, load_font())
    return canvas


def has_legend(image: Image.Image) -> bool:
    """Whether the lower left corner has the outline of a swatch drawn by `add_legend`."""
    bottom = image.height - MARGIN - LINE_HEIGHT + 1 + _SWATCH_SIZE
    outline = image.crop((MARGIN, bottom, MARGIN + _SWATCH_SIZE, bottom + 1))
    return outline.getcolors() == [(_SWATCH_SIZE, TEXT_COLOR)]


def _get_image_format(path: str) -> str:
    if (image_format := _FORMATS.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"{path}: the image file name must end in .png or .jpg")
    return image_format


def encode_image(image: Image.Image, image_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def save_image(image: Image.Image, path: str, kind_name: str) -> None:
    write_marked(path, encode_image(image, _get_image_format(path)), kind_name)
