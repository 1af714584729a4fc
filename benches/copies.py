"""Duplicate detection, compared with pHash, PDQ and cosine similarity of network features.

    python benches/copies.py DATA [--no-network] [--no-peers]

A peer groups by the lowest similarity threshold that merges at most 1% of the originals. It keeps
that threshold on the templated images, where every group is false.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import edits
import network
import numpy as np
import scenerec_rs as sr
from PIL import Image, ImageDraw, ImageEnhance
from templates import write_templated_sets

_DUPLICATES_PER_EDIT, _MAX_MERGE_RATE = 100, 0.01
_IMAGES_PER_TEMPLATE = 100
_SOURCE_DATASETS, _LOW_DIVERSITY_DATASETS = ("sun8", "ucmerced"), ("neu", "eurosat5", "scene15")


class Result(NamedTuple):
    is_grouped: np.ndarray  # Per duplicate: it is grouped with its original.
    is_top_1: np.ndarray  # Per duplicate: its original is the first search result.
    merge_rate: float  # The fraction of originals that are grouped with another original.
    falsely_grouped_counts: list[int]  # Per templated set.


def resize(image, rng):
    factor = rng.uniform(0.3, 0.8)
    return image.resize([round(factor * side) for side in image.size], Image.Resampling.BICUBIC)


def crop(image, rng):
    left, top = (int(rng.integers(side // 2)) for side in image.size)
    return image.crop((left, top, left + image.width // 2, top + image.height // 2))


def rotate_slightly(image, rng):
    return image.rotate(rng.choice([-1, 1]) * rng.uniform(2, 6), Image.Resampling.BICUBIC)


def add_caption(image, rng):
    image, top = image.copy(), round(0.85 * image.height)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, top, *image.size), "black")
    draw.text((8, top), f"Summer {rng.integers(1990, 2025)}", "white", font_size=image.height // 10)
    return image


EDITS = {
    "resized": resize,
    "recompressed": lambda image, rng: edits.recompress(image, 0, int(rng.integers(20, 50))),
    "cropped to half a side": crop,
    "flipped horizontally": edits.flip,
    "rotated by multiples of 90 degrees": lambda image, rng: image.rotate(
        90 * rng.integers(1, 4), expand=True
    ),
    "rotated by 2 to 6 degrees": rotate_slightly,
    "greyed": lambda image, rng: image.convert("L"),
    "re-exposed": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.choice([0.6, 1.4])),
    "captioned": add_caption,
}


def list_images(directory):
    data = sr.load_dataset(directory)
    return [*data.train.paths, *data.test.paths], np.r_[data.train.labels, data.test.labels]


def write_duplicates(originals, directory, seed):
    """Write edited duplicates. Return their paths and their indices in `originals`."""
    rng = np.random.default_rng(seed)
    sources = rng.permutation(len(originals))[: _DUPLICATES_PER_EDIT * len(EDITS)]
    paths = [str(directory / f"{index}.jpg") for index in range(len(sources))]
    for path, source, edit in zip(
        paths, sources, np.repeat([*EDITS.values()], _DUPLICATES_PER_EDIT), strict=True
    ):
        edit(edits.open_image(originals[source]), rng).save(path, quality=90)
    return paths, sources


def get_group_ids(index):
    group_ids = np.arange(len(index.paths_))
    for rows in index.duplicates():
        group_ids[rows] = rows[0]
    return group_ids


def compute_merge_rate(group_ids):
    return np.mean(np.bincount(group_ids)[group_ids] > 1)


def count_grouped(paths):
    return sum(map(len, sr.ImageIndex().fit(paths).duplicates()))


def evaluate_index(originals, duplicates, sources, templated_sets):
    group_ids = get_group_ids(sr.ImageIndex().fit([*originals, *duplicates]))
    top_matches = sr.ImageIndex().fit(originals).search(duplicates, 1)[0][:, 0]
    original_ids = group_ids[: len(originals)]
    return Result(
        group_ids[len(originals) :] == original_ids[sources],
        top_matches == sources,
        compute_merge_rate(original_ids),
        [count_grouped(paths) for paths in templated_sets],
    )


def compute_similarities(queries, references):
    """Both have shape (images, orientations, length). The best query orientation counts."""
    return (queries.swapaxes(0, 1) @ references[:, 0].T).max(axis=0)


def compute_nearest_similarities(codes):
    similarities = compute_similarities(codes, codes)
    np.fill_diagonal(similarities, -np.inf)
    return np.maximum(similarities, similarities.T).max(axis=1)


def evaluate_peer(encode, originals, duplicates, sources, templated_sets):
    references = encode(originals)
    nearest = compute_nearest_similarities(references)
    threshold = np.quantile(nearest, 1 - _MAX_MERGE_RATE, method="higher")
    similarities = compute_similarities(encode(duplicates), references)
    return Result(
        similarities[np.arange(len(duplicates)), sources] > threshold,
        similarities.argmax(axis=1) == sources,
        np.mean(nearest > threshold),
        [np.sum(compute_nearest_similarities(encode(it)) > threshold) for it in templated_sets],
    )


def compute_phashes(paths):
    import imagehash

    hashes = [imagehash.phash(edits.open_image(path)).hash.reshape(1, -1) for path in paths]
    return np.float32(hashes) - 0.5


def compute_pdq_hashes(paths):
    """The eight dihedral hashes of each image. The first is of the unchanged orientation."""
    import pdqhash

    images = (np.array(edits.open_image(path).convert("RGB")) for path in paths)
    return np.float32([pdqhash.compute_dihedral(image)[0] for image in images]) - 0.5


def compute_unit_features(paths):
    features = network.Network().encode(paths)
    return (features / np.linalg.norm(features, axis=1, keepdims=True))[:, None]


def print_row(*cells):
    print(
        "|",
        " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def main(options):
    peers = {} if options.no_peers else {"pHash": compute_phashes, "PDQ": compute_pdq_hashes}
    if peers and not options.no_network:
        peers[network.NAME] = compute_unit_features
    originals = [path for name in _SOURCE_DATASETS for path in list_images(options.data / name)[0]]
    with tempfile.TemporaryDirectory() as directory:
        photos = np.random.default_rng(options.seed).choice(
            list_images(options.data / "sun8")[0], _IMAGES_PER_TEMPLATE, replace=False
        )
        templated_sets = write_templated_sets(photos, Path(directory), options.seed)
        templated_sets["solar-cells"] = list_images(options.data / "solar-cells")[0]
        duplicates, sources = write_duplicates(originals, Path(directory), options.seed)
        case = originals, duplicates, sources, templated_sets.values()
        results = [
            evaluate_index(*case),
            *(evaluate_peer(encode, *case) for encode in peers.values()),
        ]
    titles = [f"{name}: {metric}" for name in ("ours", *peers) for metric in ("grouped", "first")]
    print_row("edit", *titles)
    print_row(*["---"] * (1 + len(titles)))
    rates = np.reshape(
        [result[:2] for result in results], (len(titles), len(EDITS), _DUPLICATES_PER_EDIT)
    ).mean(2)
    for kind, row in zip([*EDITS, "**all**"], [*rates.T, rates.mean(axis=1)], strict=True):
        print_row(kind, *row)
    print("\nOriginals merged with another:", *(f"{it.merge_rate:.4f}" for it in results), "\n")
    print_row("distinct images", "count", *(f"{name}: grouped" for name in ("ours", *peers)))
    print_row(*["---"] * (2 + len(results)))
    for index, (name, paths) in enumerate(templated_sets.items()):
        print_row(name, len(paths), *(result.falsely_grouped_counts[index] for result in results))
    print()
    for name in _LOW_DIVERSITY_DATASETS:
        paths, start = list_images(options.data / name)[0], time.perf_counter()
        merge_rate, end = (
            compute_merge_rate(get_group_ids(sr.ImageIndex().fit(paths))),
            time.perf_counter(),
        )
        print(f"{name}: {merge_rate:.4f} of {len(paths)} merged, in {end - start:.1f} s")
    paths, labels = list_images(options.data / "sun8")
    rows = sr.ImageIndex().fit(paths).search(paths, 11)[0]
    others = np.array([row[row != query_index][:10] for query_index, row in enumerate(rows)])
    print(f"sun8: {np.mean(labels[others] == labels[:, None]):.3f} of ten nearest share the class")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="random seed of the edits")
    parser.add_argument("--no-network", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    main(parser.parse_args())
