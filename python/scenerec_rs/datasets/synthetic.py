"""Synthetic scenes and land cover, for the demo and the tests."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

_WIDTH, _HEIGHT = 192, 144


class _Painter:
    def __init__(self, random: np.random.Generator) -> None:
        self.uniform: Callable[[float, float], float] = random.uniform
        self.random = random
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT), self.jitter_color(160, 185, 215))
        self.draw = ImageDraw.Draw(self.image)
        self.horizon = self.uniform(0.3, 0.6) * _HEIGHT

    def jitter_color(self, *color: int) -> tuple[int, ...]:
        shifted = color + self.random.normal(0, 14, 3) + self.random.normal(0, 22)
        return tuple(np.clip(shifted, 0, 255).astype(int).tolist())

    def draw_terrain(self, *color: int) -> None:
        self.draw.rectangle((0, self.horizon, _WIDTH, _HEIGHT), self.jitter_color(*color))

    def sample_point(self, top: float = 0) -> tuple[float, float]:
        return self.uniform(0, _WIDTH), self.uniform(top, _HEIGHT)

    def draw_coast(self) -> None:
        self.draw_terrain(60, 105, 140)
        for x, y in (self.sample_point(self.horizon) for _ in range(60)):
            end = x + self.uniform(8, 40), y + self.uniform(-1, 1)
            self.draw.line((x, y, *end), self.jitter_color(150, 175, 195))

    def draw_tower(self) -> None:
        left, top = self.uniform(-10, _WIDTH), self.uniform(0, self.horizon + 20)
        width, window_spacing = self.uniform(20, 45), self.uniform(6, 11)
        self.draw.rectangle((left, top, left + width, _HEIGHT), self.jitter_color(125, 120, 120))
        window = self.jitter_color(60, 65, 80)
        for x in np.arange(left + 3, left + width - 4, window_spacing).tolist():
            for y in np.arange(top + 3, _HEIGHT, window_spacing).tolist():
                self.draw.rectangle((x, y, x + window_spacing / 2, y + window_spacing / 2), window)

    def draw_city(self) -> None:
        for _ in range(8):
            self.draw_tower()

    def draw_tree(self) -> None:
        x, top = self.uniform(0, _WIDTH), self.uniform(0, self.horizon + 20)
        trunk = (x, top, x + self.uniform(-6, 6), _HEIGHT)
        self.draw.line(trunk, self.jitter_color(80, 60, 45), round(self.uniform(2, 6)))
        for leaf in self.random.normal((x, top), 13, (25, 2)).tolist():
            self.draw.circle(leaf, self.uniform(2, 5), self.jitter_color(60, 110, 60))

    def draw_forest(self) -> None:
        self.draw_terrain(70, 95, 55)
        for _ in range(14):
            self.draw_tree()

    def draw_mountain(self) -> None:
        for depth in range(4):
            xs = np.linspace(0, _WIDTH, round(self.uniform(5, 12))).tolist()
            ridge = [(x, self.horizon + 18 * depth - self.uniform(0, 50)) for x in xs]
            self.draw.polygon(
                [*ridge, (_WIDTH, _HEIGHT), (0, _HEIGHT)], self.jitter_color(115, 115, 120)
            )

    def draw_road(self) -> None:
        self.draw_terrain(105, 120, 80)
        end = self.uniform(0.3, 0.7) * _WIDTH, self.horizon
        left, right = self.uniform(-60, 30), _WIDTH + self.uniform(-30, 60)
        self.draw.polygon([end, (left, _HEIGHT), (right, _HEIGHT)], self.jitter_color(85, 85, 90))
        for x in np.linspace(left, right, 4).tolist():
            self.draw.line((*end, x, _HEIGHT), self.jitter_color(210, 210, 200), 2)


CLASSES = ("city", "coast", "forest", "mountain", "road")


def draw_scene(label: str, random: np.random.Generator) -> Image.Image:
    painter = _Painter(random)
    getattr(painter, f"draw_{label}")()
    # Objects from other classes keep the task from being trivial.
    for _ in range(random.integers(4)):
        (painter.draw_tree if random.random() < 0.5 else painter.draw_tower)()
    blurred = painter.image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1.2)))
    noisy = np.asarray(blurred) + random.normal(0, random.uniform(2, 8), (_HEIGHT, _WIDTH, 1))
    return Image.fromarray(np.clip(noisy, 0, 255).astype(np.uint8))


def write_dataset(root: Path, per_class: int = 20, seed: int = 0) -> None:
    """Write root/train/CLASS and root/test/CLASS, with `per_class` JPEG files in each."""
    random = np.random.default_rng(seed)
    for directory in (root / split / label for split in ("train", "test") for label in CLASSES):
        directory.mkdir(parents=True)
        for index in range(per_class):
            draw_scene(directory.name, random).save(directory / f"{index}.jpg", quality=90)


LAND_COVERS = ("fields", "town", "water", "woods")


def draw_land_cover(
    kind: str, size: tuple[int, int], random: np.random.Generator
) -> NDArray[np.uint8]:
    """Draw an aerial view of land cover `kind`. `size` is (width, height)."""
    base_colors = {"fields": (175, 160, 95), "town": (150, 145, 140), "water": (55, 95, 130)}
    base_color = np.array(base_colors.get(kind, (45, 80, 45))) + random.normal(0, 7, 3)
    image = Image.new("RGB", size, tuple(base_color.astype(int).tolist()))
    draw = ImageDraw.Draw(image)
    spacing = {"fields": 50, "town": 11, "water": 14, "woods": 5}[kind]
    for top, left in np.ndindex(size[1] // spacing + 2, size[0] // spacing + 2):
        x, y = (spacing * (np.array([left, top]) - random.uniform(0, 0.3, 2) - 0.3)).tolist()
        jittered = base_color + random.normal(0, 6 if kind == "water" else 20)
        color = tuple(jittered.clip(0, 255).astype(int).tolist())
        if kind == "fields":
            draw.rectangle((x, y, x + 65, y + 65), color)
            for step in range(0, 65, 5):
                horizontal = (x, y + step, x + 65, y + step)
                draw.line(
                    horizontal if (top + left) % 2 else (x + step, y, x + step, y + 65), "olive"
                )
        elif kind == "town":
            roof = color if random.random() < 0.5 else (170, 85, 65)
            draw.rectangle((x, y, x + random.uniform(4, 8), y + 7), roof, (70, 70, 75))
        elif kind == "water":
            draw.arc((x, y, x + 16, y + 7), 20, 160, color)
        else:
            draw.circle((x, y), random.uniform(2, 4), color)
    noisy = np.asarray(image) + random.normal(0, 3, (size[1], size[0], 1))
    return np.asarray(noisy.clip(0, 255), np.uint8)
