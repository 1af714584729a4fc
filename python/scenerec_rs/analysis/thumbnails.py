"""Embedded thumbnails and HTML template rendering."""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from .. import _core
from .._base.files import write_atomically
from .._base.text import format_count
from ..engine.jobs import Apply
from ..engine.loop import Runner, ignore_error
from ..images.decode_options import DecodeOptions
from ..images.levels import Levels
from ..images.pil_conversion import to_pil_image
from ..images.reading import DecodedImage, load_pixels
from .drawing import encode_image


@dataclass
class Thumbnail:
    image: Any
    name: str
    caption: str = ""
    # If set, displayed instead of `name`.
    short_name: str = ""
    # A Base64 JPEG, or empty if the image cannot be read.
    data: str = ""
    is_outlined: bool = False
    # Left, top, right and bottom, as fractions of the upright image.
    highlight_box: tuple[float, float, float, float] | None = None


def render_thumbnails(
    thumbnails: Sequence[Thumbnail], size: int, levels: Levels | None, n_jobs: int | None
) -> None:
    """Set the `data` of each thumbnail."""
    working_size = _core.WorkingSize(None, size)

    def encode_thumbnail(image: DecodedImage, *_: object) -> str:
        jpeg = encode_image(to_pil_image(image, working_size), "JPEG", quality=70)
        return base64.b64encode(jpeg).decode()

    job = Apply(
        "Drawing thumbnails",
        partial(load_pixels, options=DecodeOptions(working_size, levels=levels)),
        encode_thumbnail,
    )
    # Decode each image once, even if the page displays it several times.
    keys = [item.image if isinstance(item.image, str) else id(item.image) for item in thumbnails]
    images = {key: item.image for key, item in zip(keys, thumbnails, strict=True)}
    results = Runner(n_jobs, ignore_error).iter_values(job, list(images.values()))
    encoded = dict(zip(images, results, strict=True))
    for thumbnail, key in zip(thumbnails, keys, strict=True):
        thumbnail.data = encoded[key] or ""
        if thumbnail.data and thumbnail.highlight_box:
            thumbnail.data = _draw_box(thumbnail.data, thumbnail.highlight_box)


def _draw_box(data: str, box: tuple[float, float, float, float]) -> str:
    """Draw around `box` in the pixels of a Base64 JPEG, so that it scales with the image."""
    image = Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")
    size = np.array(image.size)
    corners = np.reshape(box, (2, 2)) * size
    # The white line keeps the box visible on a red background.
    for margin, color in ((4, "white"), (3, "red")):
        bounds = np.clip(corners + np.array([[-margin], [margin]]), 0, size - 1)
        ImageDraw.Draw(image).rectangle(bounds.ravel().tolist(), outline=color, width=2)
    return base64.b64encode(encode_image(image, "JPEG", quality=90)).decode()


def fill_template(name: str, **values: Any) -> str:
    """Render the template `name`, HTML-escaping all `values`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("scenerec_rs.analysis"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda ratio: "n/a" if ratio is None else f"{ratio:.1%}"
    environment.filters["format_count"] = format_count
    return environment.get_template(name).render(**values)


def save_page(page: str, path: str | os.PathLike[str]) -> None:
    with write_atomically(path) as file:
        file.write(page.encode(errors="replace"))
