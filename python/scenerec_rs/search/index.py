"""`ImageIndex`: similarity search and near-duplicate detection in an image collection."""

import json
import os
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._base.checks import Floats, Seed, check_integer, resolve_seed
from .._base.errors import ImageError
from .._base.estimator import Estimator
from .._base.files import get_file_identity, make_input_guard
from .._base.named_arrays import add_prefix, select_prefix
from ..encoders.sampling import learn_levels
from ..engine.loop import OnError, Runner
from ..images.inputs import as_image_sequence, select_images
from ..storage import archive
from ..storage.migrations import Record
from ..storage.registry import from_settings, register, to_settings
from .comparison import Member, compare_members
from .deduplication import group_images
from .extraction import MAX_PCA_IMAGE_COUNT, extract_quietly, extract_signatures, store_batches
from .ranking import rank_matches
from .scan import read_file_stamps
from .signatures import Compressor, Signatures, check_stored_array, make_signature_job

# An index that was fitted on fewer than 250 images is refitted when it has grown fourfold.
_REFIT_BELOW_IMAGE_COUNT, _REFIT_GROWTH_FACTOR = 250, 4


@register("ImageIndex")
class ImageIndex(Estimator):
    """An index for image similarity search and near-duplicate detection. Requires no labels.

    Each indexed image is identified by its row. An image is a path, a binary file, bytes, a PIL
    image or an array. The index keeps a reference to images that are not paths, to confirm their
    duplicates; `save` and pickling leave those out.

    Parameters
    ----------
    on_error : {"raise", "skip"} or callable
        For an unreadable image: raise `ImageError`, warn, or call `on_error(error)`. A skipped
        image keeps its row and never appears in results.
    random_state : int, NumPy random generator or None
        Seed for sampling during `fit`.
    n_jobs : int or None
        Number of threads; -1 uses all cores.

    Attributes
    ----------
    paths_ : list of str or None
        Each row's absolute path, or None if the image was not passed as a path.
    sizes_ : uint32 array of shape (n_images, 2)
        Each row's width and height; zero for a skipped image.
    skipped_ : list of ImageError
        The errors of the images that the last `fit`, `add` or `update` skipped.
    """

    def __init__(
        self, *, on_error: OnError = "raise", random_state: Seed = 0, n_jobs: int | None = -1
    ) -> None:
        self.on_error = on_error
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def sizes_(self) -> NDArray[np.uint32]:
        return self.signatures_.sizes

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the index, replacing any previous contents.

        Parameters
        ----------
        X : image or iterable of images
            At least one image. Image i gets row i.
        y : None
            Ignored.

        Returns
        -------
        self : ImageIndex
            The fitted index.
        """
        images, seed = as_image_sequence(X), resolve_seed(self.random_state)
        if not images:
            raise ValueError("there are no images to index")
        stamps = read_file_stamps(images)
        self.encoder_, self.compressor_, signatures, skipped, _ = extract_signatures(
            images,
            learn_levels(images, self.n_jobs),
            seed,
            Runner(self.n_jobs, self.on_error),
            for_search=True,
        )
        self.fit_image_count_ = min(len(images), MAX_PCA_IMAGE_COUNT)
        return self._set_rows(images, stamps, signatures, skipped)

    def add(self, images: Any) -> Self:
        """Append images to a fitted index. Existing images keep their rows.

        Parameters
        ----------
        images : image or iterable of images
            The images to append.

        Returns
        -------
        self : ImageIndex
            This index.
        """
        check_is_fitted(self, "signatures_")
        return self._rebuild([*self.sources_, *as_image_sequence(images)], range(len(self.paths_)))

    def update(self, paths: Any = ()) -> Self:
        """Re-index modified files, remove deleted files, and append new paths.

        Removing a row decrements all later rows. Unmodified files are not read unless the index is
        refitted, or they were skipped and `on_error` is not "raise".

        Parameters
        ----------
        paths : path or iterable of paths
            Files to append. Files that are already indexed are ignored.

        Returns
        -------
        self : ImageIndex
            This index.
        """
        check_is_fitted(self, "signatures_")
        stale_rows = self.find_stale_rows()
        if self.on_error != "raise":
            stale_rows.update(np.flatnonzero(~self.signatures_.usable).tolist())
        rows = [
            row for row, path in enumerate(self.paths_) if path is None or not _is_deleted(path)
        ]
        old_rows = [None if row in stale_rows and self.paths_[row] else row for row in rows]
        # Another name of an indexed file is not added.
        indexed_files = {_get_file_key(self.paths_[row] or "") for row in rows}
        new_paths: dict[Any, Any] = {}
        for path in as_image_sequence(paths):
            new_paths.setdefault(_get_file_key(path), path)
        return self._rebuild(
            [
                *(self.sources_[row] for row in rows),
                *(path for key, path in new_paths.items() if key not in indexed_files),
            ],
            old_rows,
        )

    def find_stale_rows(self, candidate_rows: Iterable[int] | None = None) -> set[int]:
        """Find the rows whose files were modified or deleted after indexing.

        Parameters
        ----------
        candidate_rows : iterable of int, optional
            The rows to check; by default all.

        Returns
        -------
        rows : set of int
            The stale rows.
        """
        rows = list(range(len(self.paths_)) if candidate_rows is None else candidate_rows)
        is_changed = read_file_stamps([self.paths_[row] for row in rows]) != self.stamps_[rows]
        return set(compress(rows, is_changed.any(axis=1)))

    def search(self, images: Any, k: int = 10) -> tuple[NDArray[np.int64], Floats]:
        """Find the indexed images that are most similar to each query image.

        Parameters
        ----------
        images : image or iterable of images
            The queries.
        k : int
            Number of results per query, capped at the number of readable indexed images.

        Returns
        -------
        rows : int64 array of shape (n_queries, k)
            Rows of the index, best match first; -1 for a skipped query.
        scores : float32 array of shape (n_queries, k)
            Above 1 for a verified duplicate, and at most 1 otherwise.
        """
        check_is_fitted(self, "signatures_")
        k = min(check_integer("k", k), int(self.signatures_.usable.sum()))
        rows, scores = [np.empty((0, k), np.int64)], [np.empty((0, k), np.float32)]
        job, images = make_signature_job(self.encoder_), as_image_sequence(images)
        for batch in Runner(self.n_jobs, self.on_error).iter_batches(job, images):
            queries = self.compressor_.compress(batch)
            rows.append(np.full((len(batch.rows), k), -1))
            scores.append(np.zeros((len(batch.rows), k), np.float32))
            if k and (usable := queries.usable).any():
                query_images = select_images(images, list(compress(batch.indices, usable)))
                matches = rank_matches(
                    self.signatures_,
                    queries.take(usable),
                    k,
                    self.n_jobs,
                    query_images,
                    self._get_current_source,
                    self.encoder_.levels_,
                )
                rows[-1][usable], scores[-1][usable] = matches
        return np.concatenate(rows), np.concatenate(scores)

    def duplicates(self) -> list[list[int]]:
        """Find the groups of near-duplicates among the indexed images.

        Returns
        -------
        groups : list of list of int
            The rows of each group of two or more images, starting with the highest pixel count.
        """
        check_is_fitted(self, "signatures_")
        groups = self._group_rows(self._list_distinct_rows(set(), ()), (), exact=False)
        return [list(chain.from_iterable(classes)) for classes in groups]

    def compare_duplicates(
        self, *, exact: bool = False, reference_rows: Iterable[int] = ()
    ) -> list[list[Member]]:
        """Find the duplicate groups, the member of each to keep, and how the others relate to it.

        This reads the members at full size. Files that changed after indexing are left out.

        Parameters
        ----------
        exact : bool
            Group only images with the same bytes or pixels.
        reference_rows : iterable of int
            Images that are always kept.

        Returns
        -------
        groups : list of list of Member
            Each group starts with the highest pixel count.
        """
        check_is_fitted(self, "signatures_")
        references = set(reference_rows)
        rows = self._list_distinct_rows(self.find_stale_rows(), references)
        groups = self._group_rows(rows, references, exact)
        levels = self.encoder_.levels_
        members = compare_members(groups, self.sources_, references, levels, self.n_jobs)
        return [[members[row] for row in chain.from_iterable(classes)] for classes in groups]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index atomically to one file, which `load` reads.

        The file contains the image paths and small thumbnails.

        Parameters
        ----------
        path : str or path-like
            The output file, which must not be an indexed image.
        """
        check_is_fitted(self, "signatures_")
        guard = make_input_guard(path)
        for image_path in self.paths_:
            guard(image_path)
        archive.save(self, ImageIndex, path)

    def to_record(self) -> Record:
        arrays = add_prefix("encoder", self.encoder_.to_arrays()) | add_prefix(
            "compressor", self.compressor_.to_arrays()
        )
        arrays |= add_prefix("images", self.signatures_.to_arrays()) | {"stamps": self.stamps_}
        arrays["paths"] = np.frombuffer(json.dumps(self.paths_).encode(), np.uint8)
        return Record(
            {"encoder": to_settings(self.encoder_), "learned_from": self.fit_image_count_}, arrays
        )

    @classmethod
    def from_record(cls, record: Record) -> Self:
        header, arrays = record
        encoder = from_settings(header["encoder"])
        encoder.restore(select_prefix("encoder", arrays))
        index = cls(random_state=encoder.random_state)
        index.encoder_, index.fit_image_count_ = encoder, int(header["learned_from"])
        index.compressor_ = Compressor.from_arrays(select_prefix("compressor", arrays))
        index.paths_, index.stamps_ = json.loads(arrays["paths"].tobytes()), arrays["stamps"]
        index.signatures_ = Signatures.from_arrays(select_prefix("images", arrays))
        index.sources_, index.skipped_ = list(index.paths_), []
        index.compressor_.check_length(encoder)
        template = index.compressor_.empty(0)
        stored: list[Any] = [*index.signatures_, index.stamps_]
        templates: list[Any] = [*template, read_file_stamps([None])]
        names = [*Signatures._fields, "stamps"]
        for name, array, expected in zip(names, stored, templates, strict=True):
            shape = len(index.paths_), expected.shape[1]
            check_stored_array(f"index array {name!r}", array, shape, expected.dtype)
        return index

    def _get_current_source(self, row: int) -> Any:
        return None if self.find_stale_rows([row]) else self.sources_[row]

    def _list_distinct_rows(self, excluded: set[int], reference_rows: Collection[int]) -> list[int]:
        """The usable rows, with one name for each file: a reference, and not a symbolic link."""
        rows, paths = np.flatnonzero(self.signatures_.usable).tolist(), self.paths_
        rows.sort(key=lambda row: (row not in reference_rows, os.path.islink(paths[row] or "")))
        distinct: dict[Any, int] = {}
        for row in (row for row in rows if row not in excluded):
            distinct.setdefault(_get_file_key(path) if (path := paths[row]) else row, row)
        return sorted(distinct.values())

    def _group_rows(
        self, rows: list[int], reference_rows: Collection[int], exact: bool
    ) -> list[list[list[int]]]:
        stale_rows = self.find_stale_rows()
        return group_images(
            self.signatures_,
            [None if row in stale_rows else source for row, source in enumerate(self.sources_)],
            self.stamps_,
            rows,
            reference_rows=reference_rows,
            exact=exact,
            extract=partial(extract_quietly, self.encoder_, self.compressor_, Runner(self.n_jobs)),
            levels=self.encoder_.levels_,
            n_jobs=self.n_jobs,
        )

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | ({"sources_": state["paths_"]} if "paths_" in state else {})

    def _rebuild(self, images: list[Any], old_rows: Sequence[int | None]) -> Self:
        """`old_rows[i]` is the existing row of `images[i]`. Images without one are read."""
        reused = {new_row: row for new_row, row in enumerate(old_rows) if row is not None}
        stamps, rows = read_file_stamps(images), list(reused.values())
        is_on_disk = all(self.paths_[row] for row in rows) and self.signatures_.usable[rows].all()
        can_refit = is_on_disk and np.array_equal(stamps[list(reused)], self.stamps_[rows])
        if can_refit and self.fit_image_count_ < min(
            _REFIT_BELOW_IMAGE_COUNT, 1 + len(images) // _REFIT_GROWTH_FACTOR
        ):
            return self.fit(images)
        signatures = self.compressor_.empty(len(images))
        signatures.put(list(reused), self.signatures_.take(rows))
        stamps[list(reused)] = self.stamps_[rows]
        unread_rows = [new_row for new_row in range(len(images)) if new_row not in reused]
        batches = Runner(self.n_jobs, self.on_error).map_indices(
            make_signature_job(self.encoder_), images, unread_rows
        )
        return self._set_rows(
            images, stamps, signatures, store_batches(signatures, self.compressor_, batches)
        )

    def _set_rows(
        self,
        images: Sequence[Any],
        stamps: NDArray[np.int64],
        signatures: Signatures,
        skipped: list[ImageError],
    ) -> Self:
        self.paths_: list[str | None] = list(map(_get_absolute_path, images))
        # Indexing a lazy stack would load it.
        is_listed = isinstance(images, list | tuple | np.ndarray)
        self.sources_: list[Any] = [
            path or (images[row] if is_listed else None) for row, path in enumerate(self.paths_)
        ]
        self.stamps_, self.signatures_ = stamps, signatures
        self.skipped_ = sorted(skipped, key=lambda error: error.index)
        return self


def _get_absolute_path(image: Any) -> str | None:
    return os.path.abspath(os.fsdecode(image)) if isinstance(image, str | os.PathLike) else None


def _get_file_key(path: Any) -> Any:
    """A missing file is identified by its resolved path."""
    return get_file_identity(path) or os.path.realpath(path)


def _is_deleted(path: str) -> bool:
    """Other errors, such as a denied permission, do not count as deletion."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
