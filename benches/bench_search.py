"""Indexing, search and duplicate detection benchmarks, with target speedups."""

import edits
import network
import numpy as np
import pytest
import scenerec_rs as sr
from comparison import compare, get_target, grid
from dataset_names import subsample
from many_copies import write_frames
from scenerec_rs import _core
from scenerec_rs.search.ranking import rank_matches


@grid(dataset_name=["sun8", "ucmerced"])
@compare(network.NAME, target=get_target(3, 5), threads=2, rounds=1)
def test_files_to_index(implementation, measure, dataset, make_network, dataset_name):
    paths = dataset(dataset_name).train.paths + dataset(dataset_name).test.paths
    measure(
        sr.ImageIndex(n_jobs=2).fit if implementation == "ours" else make_network(2).encode, paths
    )


@grid(content=["photos", "frames"], call=["duplicates", "compare_duplicates"])
@compare(threads=2, rounds=1)
def test_files_to_duplicates(implementation, measure, dataset, tmp_path, is_timed, content, call):
    """A third of the photos have an edited duplicate. The frames are those of a fixed camera."""
    paths = subsample(dataset("sun8").train, 300).paths
    if content == "photos":
        paths += edits.write_edited(paths[::3], edits.apply_mixed_edit, tmp_path)
    else:
        paths = write_frames(paths, 200 if is_timed else 10, tmp_path, np.random.default_rng(0))
    assert measure(lambda: getattr(sr.ImageIndex(n_jobs=2).fit(paths), call)())


@pytest.fixture(scope="module")
def collection(files, is_timed):
    """A query, and 100,000 resampled signatures whose `bits` are randomised."""
    signatures, rng = sr.ImageIndex().fit(files).signatures_, np.random.default_rng(0)
    database = signatures.take(rng.integers(1, len(files), 100_000 if is_timed else 1000))
    database.bits[:] = rng.integers(2**64, size=database.bits.shape, dtype=np.uint64)
    return signatures.take([0]), database


@compare("faiss", threads=2, rounds=5)
def test_scan_of_100_000_signatures(implementation, measure, collection):
    query, database = collection
    if implementation == "faiss":
        # Deferred, because the regression check runs without the peer libraries.
        import faiss

        peer = faiss.IndexBinaryFlat(64 * database.bits.shape[1])
        peer.add(database.bits.view(np.uint8))
        measure(peer.search, query.bits.view(np.uint8), 10)
    else:
        measure(_core.find_nearest_bits, query.bits, database.bits, 10, _core.Workers(2))


@compare(threads=2, rounds=5)
def test_search_of_100_000_signatures(implementation, measure, collection):
    """Also scans the global embeddings and verifies 10 candidates. The target is 10 ms."""
    query, database = collection
    measure(rank_matches, database, query, 10, 2)
