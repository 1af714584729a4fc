"""KD-forests from VLFeat and FLANN, through their C interfaces.

Each builder returns a function that maps `max_comparisons` to a nearest-word search function.
"""

from ctypes import CDLL, Structure, byref, c_float, c_int, c_long, c_size_t, c_void_p
from ctypes.util import find_library
from functools import partial

import numpy as np
import scenerec_rs as sr

TREE_COUNT = 2


def build_scenerec_forest(centers):
    def make_search(max_comparisons):
        codebook = sr.Codebook(
            centers, "kdtree", n_trees=TREE_COUNT, max_comparisons=max_comparisons
        )
        return lambda points: codebook.query(points, n_jobs=1)[0][:, 0]

    return make_search


def _allocate_results(points):
    return np.empty(len(points), np.int32), np.empty(len(points), np.float32)


def build_vlfeat_forest(centers):
    library, float_type, l2 = CDLL(find_library("vl")), 1, 1
    library.vl_set_num_threads(c_size_t(1))
    library.vl_kdforest_new.restype = c_void_p
    forest = c_void_p(
        library.vl_kdforest_new(float_type, c_size_t(centers.shape[1]), c_size_t(TREE_COUNT), l2)
    )
    library.vl_kdforest_build(forest, c_size_t(len(centers)), centers.ctypes)

    def search(max_comparisons, points):
        words, squared = _allocate_results(points)
        library.vl_kdforest_set_max_num_comparisons(forest, c_size_t(max_comparisons))
        counts = c_size_t(1), c_size_t(len(points))
        library.vl_kdforest_query_with_array(
            forest, words.ctypes, *counts, squared.ctypes, points.ctypes
        )
        return words

    return lambda max_comparisons: partial(search, max_comparisons)


class _FlannParameters(Structure):
    _fields_ = (
        *(
            (name, c_int)
            for name in ("algorithm", "checks", "eps", "sorted", "max_neighbors", "cores", "trees")
        ),
        ("unused", c_int * 13),
        ("random_seed", c_long),
    )


def build_flann_forest(centers):
    library, kd_trees = CDLL(find_library("flann")), 1
    parameters = _FlannParameters(
        algorithm=kd_trees, max_neighbors=-1, cores=1, trees=TREE_COUNT, random_seed=1
    )
    build = library.flann_build_index_float
    build.restype = c_void_p
    index = c_void_p(build(centers.ctypes, *centers.shape, byref(c_float()), byref(parameters)))

    def search(max_comparisons, points):
        (words, squared), parameters.checks = _allocate_results(points), max_comparisons
        library.flann_find_nearest_neighbors_index_float(
            index, points.ctypes, len(points), words.ctypes, squared.ctypes, 1, byref(parameters)
        )
        return words

    return lambda max_comparisons: partial(search, max_comparisons)


def tune_for_recall(implementation, centers, points, recall):
    """Return the search with the smallest `max_comparisons`, within 5%, that achieves `recall`."""
    expected = sr.Codebook(centers).query(points)[0][:, 0]
    make_search = {
        "ours": build_scenerec_forest,
        "VLFeat": build_vlfeat_forest,
        "FLANN": build_flann_forest,
    }[implementation](centers)
    low, high = 1, len(centers)
    while high > 1.05 * low + 1:
        max_comparisons = max(low + 1, round(np.sqrt(low * high)))
        meets_recall = np.mean(make_search(max_comparisons)(points) == expected) >= recall
        low, high = (low, max_comparisons) if meets_recall else (max_comparisons, high)
    assert np.mean(make_search(high)(points) == expected) >= recall
    return make_search(high)
