"""Similarity search and duplicate detection with `ImageIndex`."""

import os

import numpy as np
import pytest
import scenerec_rs as sr
from PIL import Image
from scenerec_rs.search.candidates import find_candidate_pairs
from textures import TRANSFORMS, add_caption, make_texture


@pytest.fixture(scope="module")
def index(images):
    return sr.ImageIndex().fit(images)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_original_ranks_first_and_is_the_only_duplicate(index, images, transform):
    rows, scores = index.search([TRANSFORMS[transform](images[3])], 3)
    assert rows[0, 0] == 3
    assert (scores[0] > 1).tolist() == [True, False, False]


def test_duplicates_are_grouped_largest_first(images):
    duplicates = [
        transform(image) for transform, image in zip(TRANSFORMS.values(), images, strict=False)
    ]
    groups = sr.ImageIndex().fit(duplicates + images).duplicates()
    assert [sorted(group) for group in groups] == [
        [n, n + len(duplicates)] for n in range(len(duplicates))
    ]
    assert groups[0][0] == len(duplicates)


@pytest.mark.parametrize("older", [0, 1])
def test_equal_size_duplicates_are_ordered_oldest_first(images, tmp_path, older):
    paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for path, image in zip(paths, [images[0], add_caption(images[0])], strict=True):
        image.save(path)
    os.utime(paths[older], (1e9, 1e9))
    assert sr.ImageIndex().fit(paths).duplicates() == [[older, 1 - older]]


def test_duplicate_detection_works_with_two_images(images):
    assert sr.ImageIndex().fit(images[:2]).duplicates() == []
    assert sr.ImageIndex().fit([images[0], TRANSFORMS["cropped"](images[0])]).duplicates() == [
        [0, 1]
    ]


def test_many_duplicates_form_one_group(images):
    duplicates = [images[0].resize((260 - n, 200 - n)) for n in range(15)] * 2
    assert [len(group) for group in sr.ImageIndex().fit(images + duplicates).duplicates()] == [31]


def test_blank_images_match_only_their_exact_duplicates(images):
    with pytest.warns(sr.DataWarning, match="blank"):
        index = sr.ImageIndex().fit(
            [*images[:3], *(Image.new("L", (99, 99), n) for n in (40, 40, 41))]
        )
    assert index.duplicates() == [[3, 4]]


def test_shared_crop_does_not_merge_two_groups():
    wide = make_texture(0, (200, 400))
    views = [wide.crop((left, 0, right, 200)) for left, right in [(0, 290), (110, 400), (110, 290)]]
    (group,) = sr.ImageIndex().fit([*views, make_texture(1)]).duplicates()
    assert sorted(group) in ([0, 2], [1, 2])


def test_inverted_file_finds_nearest_pairs(random):
    bits = np.tile(random.integers(2**64, size=(600, 8), dtype="u8"), (2, 1))
    bits[600:, 0] ^= np.uint64(0xFF)
    rows = np.arange(1200)
    nearest = find_candidate_pairs(bits, rows, rows, 2, cell_size=40)[:600]
    assert sorted(nearest.tolist()) == [[n, n + 600] for n in range(600)]


def test_loaded_index_gives_same_results_and_supports_add(index, images, tmp_path):
    index.save(tmp_path / "index.npz")
    loaded = sr.load(tmp_path / "index.npz").set_params(n_jobs=1)
    np.testing.assert_array_equal(loaded.search(images), index.search(images))
    assert loaded.add([TRANSFORMS["rotated_90"](images[5])]).duplicates() == [[5, 12]]


def test_update_reads_only_modified_files(image_directory, images):
    index = sr.ImageIndex().fit(sorted(image_directory.glob("*.jpg")))
    # A sentinel value, which re-reading the file would overwrite.
    index.signatures_.sizes[0] = 7
    (image_directory / "1.jpg").unlink()
    images[4].save(image_directory / "3.jpg")
    os.utime(image_directory / "3.jpg", (1e9, 1e9))
    index.update(sorted(image_directory.iterdir()))
    names = [os.path.basename(path) for path in index.paths_]
    assert names == ["0.jpg", "2.jpg", "3.jpg", "4.jpg", "5.jpg", "0 <b>.png"]
    assert index.sizes_[0].tolist() == [7, 7]
    assert index.duplicates() == [[1, 5], [2, 3]]


def test_unreadable_file_raises_or_is_skipped(image_directory):
    (image_directory / "1.jpg").write_text("not an image")
    paths = sorted(image_directory.glob("*.jpg"))
    with pytest.raises(sr.ImageError, match=r"1\.jpg"):
        sr.ImageIndex().fit(paths)
    index = sr.ImageIndex(on_error=lambda error: None).fit(paths)
    rows = index.search(paths[:2], 99)[0]
    assert [error.index for error in index.skipped_] == [1]
    assert sorted(rows[0]) == [0, 2, 3, 4, 5]
    assert set(rows[1]) == {-1}
