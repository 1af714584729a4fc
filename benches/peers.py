"""Equivalent computations with peer libraries, in the fastest form that we know."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits


def compute_sift(image, step=4, size=4, window="flat"):
    from cyvlfeat.sift import dsift

    return dsift(image, step=step, size=size, fast=window == "flat")


def make_flat_index(centers):
    import faiss

    index = faiss.IndexFlatL2(centers.shape[1])
    index.add(centers)
    return index


def read_grayscale(source, max_size=512):
    image = Image.fromarray(source) if isinstance(source, np.ndarray) else source
    image = image if isinstance(image, Image.Image) else Image.open(image)
    factor = min(1, max_size / np.sqrt(image.width * image.height))
    size = round(image.width * factor), round(image.height * factor)
    image.draft("L", size)
    return image.convert("L").resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


def compute_histogram(source, index, levels=1):
    image = np.asarray(read_grayscale(source), np.float32)
    frames, descriptors = compute_sift(image)
    words = index.search(descriptors.astype(np.float32), 1)[1][:, 0]
    histograms = []
    for side in 2 ** np.arange(levels):
        cells = (frames * side // image.shape).astype(int) @ (side, 1)
        histograms.append(
            np.bincount(cells * index.ntotal + words, None, side * side * index.ntotal)
        )
    return np.sqrt(np.hstack(histograms) / len(words))


def _start_worker(centers):
    global _index
    _index = make_flat_index(centers)
    threadpool_limits(1)


def _compute_worker_histogram(path):
    return compute_histogram(path, _index)


class HistogramPool(ProcessPoolExecutor):
    """Pillow, cyvlfeat and faiss in two processes."""

    def __init__(self, centers):
        super().__init__(2, multiprocessing.get_context("spawn"), _start_worker, (centers,))

    def encode(self, paths):
        return np.array(list(self.map(_compute_worker_histogram, paths, chunksize=16)))


def compute_tiny_image(source):
    image = read_grayscale(source, 32)
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    small = image.resize((16, 16), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
    values = np.asarray(small, np.float32).ravel()
    return (values - values.mean()) / (16 * values.std() + 1e-9)


def softmax(logits):
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(np.maximum(logits, -60, out=logits), out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    return logits


def make_fisher_encoder(gmm):
    """Improved Fisher vectors from two matrix products."""
    m, v, w = gmm.means, gmm.variances, gmm.weights[:, None]
    weights, bias = (
        np.hstack([m / v, -0.5 / v]).T,
        np.log(w[:, 0]) - 0.5 * (m * m / v + np.log(v)).sum(1),
    )

    def encode(points):
        powers = np.hstack([points, points * points])
        posteriors = softmax(powers @ weights + bias)
        mass, (first, second) = posteriors.sum(0)[:, None], np.hsplit(posteriors.T @ powers, 2)
        u = (first - mass * m) / np.sqrt(v * w)
        z = ((second - 2 * m * first + mass * m * m) / v - mass) / np.sqrt(2 * w)
        vector = np.vstack([u, z]).ravel()
        vector = np.sign(vector) * np.sqrt(np.abs(vector))
        return vector / np.linalg.norm(vector)

    return encode


def compute_soft_histogram(points, centers, index, k, sigma):
    if k is None:
        return softmax((points @ centers.T - 0.5 * (centers**2).sum(1)) / sigma**2).sum(0)
    squared, words = index.search(points, k)
    return np.bincount(words.ravel(), softmax(squared / (-2 * sigma**2)).ravel(), len(centers))


def compute_vlad(points, centers, index):
    from scipy.sparse import csc_array

    words, count = index.search(points, 1)[1][:, 0], len(points)
    votes = csc_array((np.ones(count, "f"), words, np.arange(count + 1)), (len(centers), count))
    vector = (votes @ points - votes.sum(1)[:, None] * centers).ravel()
    return vector / np.linalg.norm(vector)
