"""Generated images with the edges, textures and colours of photos: the "dead leaves" model."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy.fft import irfft2

SIDE = 192


def make_noise(random, side, exponent):
    """Unit-variance noise whose amplitude falls as frequency ** -exponent."""
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(side), np.fft.fftfreq(side))).clip(1 / side)
    spectrum = random.normal(size=frequency.shape) + 1j * random.normal(size=frequency.shape)
    noise = irfft2(spectrum / frequency**exponent, (side, side))
    return (noise - noise.mean()) / noise.std()


def sample_color(random, base, saturation):
    warmth, green = saturation * random.normal(0, [1, 0.45])
    color = (
        base
        + random.normal(0, 50)
        + warmth * np.array([1, 0.2, -1.2])
        + green * np.array([-0.6, 0.6, -0.6])
    )
    return tuple(color.clip(0, 255).astype(int).tolist())


def draw_leaves(random):
    """Overlapping rectangles and rough ellipses whose sizes follow a power law."""
    side = 2 * SIDE
    saturation = 0 if random.random() < 0.3 else random.uniform(3, 25)
    base = np.array(sample_color(random, 120, saturation)) * 0.6 + 48
    image = Image.new("RGB", (side, side), sample_color(random, base, saturation))
    draw = ImageDraw.Draw(image)
    rectangle_probability, min_radius = random.beta(0.7, 0.7), random.uniform(3, 14)
    angle = random.uniform(0, np.pi) if random.random() < 0.4 else 0
    radii = (
        min_radius / random.random(int(random.uniform(0.3, 1.5) * 40_000 / min_radius**2)) ** 0.6
    ).clip(0, side / 3)
    for radius in radii:
        center, stretch = random.uniform(0, side, 2), np.exp(random.normal(0, 0.7))
        is_rectangle = random.random() < rectangle_probability
        rotation = angle + random.normal(0, 0.05) if is_rectangle else random.uniform(0, np.pi)
        corners = (
            np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
            if is_rectangle
            else np.exp(2j * np.pi * np.arange(12) / 12) * random.uniform(0.8, 1.2, 12)
        )
        points = radius * (corners.real * stretch + 1j * corners.imag / stretch) * np.exp(
            1j * rotation
        ) + complex(*center)
        draw.polygon(
            np.c_[points.real, points.imag].ravel().tolist(), sample_color(random, base, saturation)
        )
    return image


def generate_image(seed):
    """An RGB array. A quarter are small, many have low contrast, and some are grey."""
    random = np.random.default_rng(seed)
    side = SIDE if random.random() < 0.75 else int(random.uniform(56, 128))
    leaves = draw_leaves(random).resize((side, side), Image.Resampling.LANCZOS)
    pixels = np.asarray(leaves.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.8))), float)
    mean = pixels.mean(axis=(0, 1))
    contrast = np.exp(-random.exponential(0.6))
    envelope = 1 / (1 + np.exp(-2 * make_noise(random, side, 2.2) - random.uniform(0, 3)))
    texture = random.uniform(0, 22) * make_noise(random, side, random.uniform(0.5, 1.3))
    pixels = mean + contrast * (
        (pixels - mean + texture[..., None]) * envelope[..., None]
        + 18 * make_noise(random, side, 2.2)[..., None]
    )
    return (pixels + random.normal(0, 0.7, (side, side, 1))).round().clip(0, 255).astype(np.uint8)
