"""Encoding into a .npy file that an interrupted run can resume.

Rows go to NAME.partial, whose header is zero-filled until the end. NAME.journal has a slot for each
chunk, with a digest of the model, of the chunk's images and of its rows. A chunk is reused only if
that digest can be reproduced, so neither stale nor partially written rows are kept.
"""

import hashlib
import io
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._base.checks import Floats
from .._base.files import (
    add_path_to_errors,
    check_space,
    lock_output,
    make_input_guard,
    publish,
    resolve_output_path,
)
from .._base.outputs import OutputKind, read_prefix
from ..images.inputs import get_length, iter_chunks
from .jobs import Chunk, Job, compute_fingerprint
from .loop import Runner, compute_chunk_size

_HEADER_BYTES = 128
_SLOT_BYTES = 16


def get_resume_kinds(target: Path) -> dict[Path, OutputKind]:
    """The partial file and the journal of `target`, and how to recognise an earlier run's."""
    partial, journal = Path(f"{target}.partial"), Path(f"{target}.journal")

    def is_partial(path: Path) -> bool:
        prefix = read_prefix(path, _HEADER_BYTES)
        # The header is written just before the rename.
        return prefix == bytes(_HEADER_BYTES) or (prefix[:6] == b"\x93NUMPY" and journal.exists())

    def is_journal(path: Path) -> bool:
        return path.stat().st_size % _SLOT_BYTES == 0 and (partial.exists() or target.exists())

    return {
        partial: OutputKind("the rows of an interrupted `encode`", is_partial),
        journal: OutputKind("the journal of an interrupted `encode`", is_journal),
    }


def write_rows(
    runner: Runner, job: Job, digest: bytes, images: Iterable[Any], path: Path
) -> Floats:
    """Write the rows of `job` to `path`. `digest` must differ for jobs that give different rows."""
    target, count = resolve_output_path(path), get_length(images)
    partial, journal_path = get_resume_kinds(target)
    check_source = make_input_guard(target, partial, journal_path)
    for image in images if isinstance(images, list | tuple) else [images]:
        check_source(image)
    existing_bytes = partial.stat().st_size if partial.exists() else 0
    check_space(
        target.parent, (count or 0) * job.width * 4 - existing_bytes, "choose another directory"
    )
    # The chunk size is independent of the thread count, so a run can resume with another `n_jobs`.
    size, keys, total = compute_chunk_size(False, job.width), deque[bytes](), 0

    def iter_missing_chunks(journal: _Journal) -> Iterator[Chunk]:
        nonlocal total
        for start, chunk_images in iter_chunks(images, size):
            for image in chunk_images:
                check_source(image)
            key = digest + b"".join(_compute_image_key(image, job) for image in chunk_images)
            total = start + len(chunk_images)
            if not journal.has_chunk(start, len(chunk_images), key):
                keys.append(key)
                yield Chunk(range(start, total), chunk_images)

    with lock_output(target):
        with (
            add_path_to_errors(path),
            _open_for_update(partial) as rows,
            _open_for_update(journal_path) as slots,
        ):
            journal = _Journal(rows, slots, size, job.width)
            for batch in runner.run(job, iter_missing_chunks(journal), count):
                # A chunk with errors or warnings is recomputed on resume, to report them again.
                key, is_reusable = keys.popleft(), not batch.errors and not batch.notices
                journal.write(batch.indices[0], batch.rows, key if is_reusable else b"")
            journal.finish(total)
            publish(rows, target)
        journal_path.unlink()
        features: Floats = np.load(target, mmap_mode="r")
    return features


def _open_for_update(path: Path) -> BinaryIO:
    path.touch()
    return path.open("r+b")


def _compute_image_key(image: Any, job: Job) -> bytes:
    """A cache key: a file's path, size and timestamps, or an in-memory image's fingerprint."""
    try:
        if not isinstance(image, str | os.PathLike):
            pixels, size, *_ = job.load(image)
            return repr((compute_fingerprint(pixels), size)).encode()
        stat = os.stat(image)
    except OSError, ValueError:
        return os.urandom(_SLOT_BYTES)
    return ascii(
        (os.path.abspath(image), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    ).encode()


class _Journal:
    def __init__(self, rows: BinaryIO, slots: BinaryIO, chunk_size: int, row_width: int) -> None:
        self.rows, self.slots, self.chunk_size, self.row_width = rows, slots, chunk_size, row_width
        rows.write(bytes(_HEADER_BYTES))

    def has_chunk(self, start: int, count: int, key: bytes) -> bool:
        self._seek(start)
        slot = self.slots.read(_SLOT_BYTES)
        if not slot:
            return False
        return slot == self._compute_digest(key, self.rows.read(count * self.row_width * 4))

    def write(self, start: int, features: Floats, key: bytes) -> None:
        self._seek(start)
        self.rows.write(features.data)
        self.rows.flush()
        self.slots.write(self._compute_digest(key, features.data.cast("B")))
        self.slots.flush()

    def finish(self, count: int) -> None:
        header = io.BytesIO()
        fields = {"descr": "<f4", "fortran_order": False, "shape": (count, self.row_width)}
        np.lib.format.write_array_header_1_0(header, fields)
        assert header.tell() == _HEADER_BYTES
        self.rows.truncate(_HEADER_BYTES + count * self.row_width * 4)
        # Sync the rows before writing the header, which makes the file valid.
        os.fsync(self.rows.fileno())
        self.rows.seek(0)
        self.rows.write(header.getvalue())

    def _seek(self, start: int) -> None:
        self.rows.seek(_HEADER_BYTES + start * self.row_width * 4)
        self.slots.seek(start // self.chunk_size * _SLOT_BYTES)

    @staticmethod
    def _compute_digest(key: bytes, rows: bytes | memoryview) -> bytes:
        # A sum detects torn writes and rows of another run, and is much faster than a hash.
        checksum = np.frombuffer(rows, np.uint32, len(rows) // 4).sum(dtype=np.uint32)
        return hashlib.sha256(key + b"%d %d" % (len(rows), checksum)).digest()[:_SLOT_BYTES]
