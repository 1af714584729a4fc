"""Common image edits. Each takes an L or RGB image and its index in the dataset."""

import io

import numpy as np
from PIL import Image, ImageFilter


def open_image(path):
    with Image.open(path) as image:
        return image.convert("L" if image.mode == "L" else "RGB")


def crop(image, index, pixels=4):
    return image.crop((pixels, pixels, *image.size))


def recompress(image, index, quality=50):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return open_image(file)


def blur(image, index):
    return image.filter(ImageFilter.GaussianBlur(1))


def add_noise(image, index):
    pixels = np.asarray(image)
    noisy = pixels + np.random.default_rng(index).normal(0, 5, pixels.shape)
    return Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8))


def downscale(image, index):
    return image.resize((image.width // 2, image.height // 2), Image.Resampling.BICUBIC)


def apply_mixed_edit(image, index):
    return (crop, recompress, blur, add_noise, downscale)[index % 5](image, index)


def adjust_gamma(image, index):
    power = (0.7, 1.4)[index % 2]
    return image.point(lambda level: round(255 * (level / 255) ** power))


def sharpen(image, index):
    return image.filter(ImageFilter.SHARPEN)


def enlarge(image, index):
    return image.resize((2 * image.width, 2 * image.height), Image.Resampling.BICUBIC)


def flip(image, index):
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def rotate_90(image, index):
    return image.transpose(Image.Transpose.ROTATE_90)


def write_edited(paths, edit, directory):
    """Write the edited images as lossless PNG files, and return their paths."""
    output_paths = [str(directory / f"{index}.png") for index in range(len(paths))]
    for index, (source, target) in enumerate(zip(paths, output_paths, strict=True)):
        edit(open_image(source), index).save(target, compress_level=0)
    return output_paths
