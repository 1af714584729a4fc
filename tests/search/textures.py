"""Synthetic images and duplicate-preserving transforms."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter


def make_texture(seed, shape=(200, 260)):
    """Multi-scale noise: different seeds give similar statistics but no duplicates."""
    rng = np.random.default_rng(seed)
    layers = sum(sigma * gaussian_filter(rng.normal(size=shape), sigma) for sigma in (1.5, 4, 10))
    return Image.fromarray((128 + 90 * layers[..., None] * [1, 0.9, 0.7]).clip(0, 255).astype("u1"))


def add_caption(image):
    image = image.copy()
    ImageDraw.Draw(image).text((10, 170), "A caption", "white", font_size=22)
    return image


TRANSFORMS = {
    "resized": lambda image: image.resize((130, 100)),
    "cropped": lambda image: image.crop((40, 30, 180, 140)),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "rotated_90": lambda image: image.rotate(90, expand=True),
    "rotated_4": lambda image: image.rotate(4, Image.Resampling.BICUBIC),
    "greyscale": lambda image: image.convert("L"),
    "darkened": lambda image: image.point(lambda intensity: intensity * 0.6),
    "captioned": add_caption,
}
