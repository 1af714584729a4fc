"""Shared structure is no evidence of a duplicate, and `keep` and `match` are safe to act on."""

import io
import os
import pickle

import numpy as np
import pytest
import rasterio
import scenerec_rs as sr
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scenerec_rs.search.comparison import is_redundant
from scipy.ndimage import gaussian_filter


def make_photo(seed, side=256):
    """Colour noise with the 1/f spectrum of a photo."""
    random, frequencies = np.random.default_rng(seed), np.fft.fftfreq(side)
    radii = np.hypot(frequencies[:, None], frequencies).clip(1 / side)
    planes = np.fft.ifft2(np.fft.fft2(random.normal(size=(4, side, side))) / radii).real
    pixels = np.dstack([planes[3] + 0.3 * plane for plane in planes[:3]])
    return Image.fromarray(
        (128 + 35 * (pixels - pixels.mean()) / pixels.std()).clip(8, 247).astype("B")
    )


def encode_jpeg(image, quality=90):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def make_canvas(seed):
    canvas = Image.new("RGB", (800, 500), (0, 90, 0))
    canvas.paste(make_photo(seed, 160), (320, 170))
    return canvas


def make_form(seed):
    random, page = np.random.default_rng(seed), Image.new("L", (900, 1200), 255)
    draw = ImageDraw.Draw(page)
    for left, top in np.ndindex(3, 10):
        x, y = 60 + 260 * left, 200 + 50 * top
        draw.rectangle((x, y, x + 260, y + 50), outline=0, width=2)
        draw.text((x + 20, y + 14), str(random.integers(10**6, 10**7)), 0, font_size=18)
    return page


def make_part(seed, exposure=1.0):
    """One outline and three bars, with a faint grain that differs between parts."""
    mask = Image.new("L", (300, 300), 60)
    draw = ImageDraw.Draw(mask)
    draw.rounded_rectangle((8, 8, 292, 292), 40, 170)
    for top in (50, 148, 246):
        draw.rectangle((8, top, 292, top + 5), 90)
    grain = gaussian_filter(np.random.default_rng(seed).normal(0, 10, (300, 300)), 1.5)
    return Image.fromarray((exposure * (gaussian_filter(np.float32(mask), 1) + grain)).astype("B"))


def list_matches(images, **options):
    groups = sr.ImageIndex().fit(images).compare_duplicates(**options)
    return {member.row: (member.keep, member.match) for group in groups for member in group}


@pytest.mark.parametrize("make_image", [make_canvas, make_form, make_part])
def test_shared_template_matches_only_true_copies(make_image):
    images = [make_image(seed) for seed in range(6)]
    copy = images[2].resize([side * 4 // 5 for side in images[2].size])
    index = sr.ImageIndex().fit([*images, copy])
    assert index.duplicates() == [[2, 6]]
    rows, scores = index.search([images[4]], 7)
    assert rows[scores > 1].tolist() == [4]


def test_split_groups_exposures_but_not_parts_and_evaluate_agrees(tmp_path):
    for seed, exposure in np.ndindex(12, 2):
        (tmp_path / "ab"[seed % 2]).mkdir(exist_ok=True)
        make_part(seed, 1 + exposure / 4).save(tmp_path / "ab"[seed % 2] / f"{seed}_{exposure}.png")
    data = sr.load_dataset(tmp_path)
    assert len({*data.train.groups, *data.test.groups}) == 12
    model = sr.SceneClassifier(sr.TinyImage()).fit(data.train.paths, data.train.labels)
    for paths in (data.test.paths, list(data.test.paths)):
        assert sr.evaluate(model, paths, data.test.labels, train=data.train).duplicates == []


COPIES = {
    "upscaled": lambda image: encode_jpeg(image.resize((512, 512), Image.Resampling.BICUBIC)),
    "downscaled": lambda image: encode_jpeg(image.resize((150, 150), Image.Resampling.LANCZOS)),
    "bordered": lambda image: encode_jpeg(ImageOps.expand(image, 16, "black")),
    "cropped": lambda image: encode_jpeg(image.crop((20, 10, 230, 256))),
    "recompressed": lambda image: encode_jpeg(image, 35),
    "grey": lambda image: encode_jpeg(image.convert("L")),
    "darkened": lambda image: encode_jpeg(ImageEnhance.Brightness(image).enhance(0.6)),
}


@pytest.mark.parametrize("edit", COPIES)
def test_original_is_kept(edit):
    photo = make_photo(0)
    matches = list_matches([COPIES[edit](photo), encode_jpeg(photo)])
    assert matches == {0: (False, "copy"), 1: (True, "copy")}


def test_each_edited_version_keeps_one_file():
    photo, edited = make_photo(0), make_photo(0)
    ImageDraw.Draw(edited).rectangle((128, 64, 140, 76), "red")
    (group,) = (
        sr.ImageIndex().fit([photo, edited, photo.copy(), edited.copy()]).compare_duplicates()
    )
    remaining = [member for member in group if member.original_row == member.row]
    assert sorted(member.row % 2 for member in remaining) == [0, 1]
    assert all(member.original_row % 2 == member.row % 2 for member in group)
    (box,) = (member.changed_box for member in group if member.match == "edited")
    np.testing.assert_allclose(np.multiply(box, 256), (128, 64, 141, 77), atol=6)


@pytest.mark.parametrize("change", ["band", "scale"])
def test_measurements_are_redundant_only_if_exact(change):
    first = np.dstack([make_photo(0), make_photo(1).convert("L")]).astype(np.uint16) * 8
    second = first * 2 if change == "scale" else np.dstack([first[:, :, :3], first[::-1, :, 3]])
    (group,) = sr.ImageIndex().fit([first, second, second.copy()]).compare_duplicates()
    assert {member.original_row for member in group} == {0, 1}


@pytest.mark.parametrize("tint", [(0.6, 0.6, 0.6), (0.15, 0.15, 0.15), (0.5, 0.1, 0.1)])
def test_product_in_another_colour_is_not_redundant(tint):
    images = [np.full((360, 360, 3), 255, np.uint8) for _ in range(2)]
    for image, color in zip(images, [(1, 0.2, 0.2), tint], strict=True):
        image[50:306, 50:306] = np.asarray(make_photo(0).convert("L"))[:, :, None] * color
    assert all(keep or match == "edited" for keep, match in list_matches(images).values())
    assert len(list_matches(images)) == 2


def test_equal_pixels_at_other_locations_are_not_redundant(tmp_path):
    paths = [str(tmp_path / f"{x}.tif") for x in (400_000, 490_000)]
    for path, x in zip(paths, (400_000, 490_000), strict=True):
        location = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, x, 0, -10, 5e6)}
        with rasterio.open(path, "w", "GTiff", 256, 256, 3, dtype="uint8", **location) as file:
            file.write(np.moveaxis(np.asarray(make_photo(0)), 2, 0))
    assert {match for _, match in list_matches(paths).values()} == {"edited"}
    assert not is_redundant(*paths)


def test_reference_is_kept_and_a_better_image_is_not_its_copy():
    photo = make_photo(0)
    images = [photo.resize((128, 128)), photo, photo.resize((100, 100))]
    matches = list_matches(images, reference_rows=[0])
    assert matches == {0: (True, "copy"), 1: (False, "edited"), 2: (False, "copy")}


def test_exact_mode_matches_pixels_across_formats(tmp_path):
    paths = [tmp_path / name for name in ("a.png", "b.bmp", "c.jpg")]
    for path in paths:
        make_photo(0).save(path)
    assert {row: match for row, (_, match) in list_matches(paths, exact=True).items()} == {
        0: "exact",
        1: "exact",
    }


@pytest.mark.parametrize("background", ["white", "black", "navy", "orange"])
def test_transparent_original_matches_its_flattened_copy(background):
    cutout, mask = make_photo(0), Image.new("L", (256, 256))
    ImageDraw.Draw(mask).ellipse((40, 30, 220, 230), 255)
    cutout.putalpha(mask)
    flattened = Image.new("RGB", cutout.size, background)
    flattened.paste(cutout, mask=mask)
    assert list_matches([encode_jpeg(flattened), cutout]) == {0: (False, "copy"), 1: (True, "copy")}


def test_animations_match_only_if_identical(tmp_path):
    first, *others = (make_photo(seed, 96) for seed in range(3))
    for name, frame in zip("abc", [*others, others[1]], strict=True):
        first.save(tmp_path / f"{name}.gif", save_all=True, append_images=[frame])
    first.save(tmp_path / "d.gif")
    with pytest.warns(sr.DataWarning, match="frames"):
        assert set(list_matches(sorted(tmp_path.iterdir()))) == {1, 2}


def test_names_of_one_file_are_not_duplicates(tmp_path):
    make_photo(0).save(original := tmp_path / "a.png")
    os.link(original, link := tmp_path / "b.png")
    assert sr.ImageIndex().fit([original, link]).duplicates() == []
    assert not is_redundant(str(link), str(original))


def test_pickled_index_holds_no_images():
    index = sr.ImageIndex().fit([make_photo(0), make_photo(0).resize((200, 200))])
    restored = pickle.loads(pickle.dumps(index))
    assert restored.sources_ == [None, None]
    assert restored.duplicates() == index.duplicates() == [[0, 1]]
