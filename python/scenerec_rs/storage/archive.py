"""Model files: a NumPy archive with a JSON header and no pickle. See docs/model-format.md."""

import json
import math
import os
import zipfile
from typing import Any, Protocol, Self

import numpy as np

from .._base.extras import MissingExtraError
from .._base.files import write_atomically
from .byte_weights import pack_weights, unpack_weights
from .migrations import VERSION, Record, migrate
from .registry import get_registered_class, get_type_key

FORMAT = "scenerec_rs.model"
MAX_BYTES = 8 << 30
_MAX_HEADER_BYTES = 16 << 20


class Storable(Protocol):
    """A registered class whose instances are saved as one file each."""

    def to_record(self) -> Record: ...
    @classmethod
    def from_record(cls, record: Record) -> Self: ...


class _UnsupportedFileError(ValueError):
    """An error whose message is reported as is, instead of as "damaged"."""


def save(instance: Storable, registered_class: type, path: str | os.PathLike[str]) -> None:
    """Write `instance` to `path`. `registered_class` is the class that `load` will instantiate."""
    fields, arrays = instance.to_record()
    arrays = pack_weights(arrays)
    header = {
        "format": FORMAT,
        "version": VERSION,
        "type": get_type_key(registered_class),
        "arrays": sorted(arrays),
    }
    members: dict[str, Any] = {
        "header": np.frombuffer(json.dumps(header | fields).encode(), np.uint8)
    }
    members |= arrays
    _check_size(sum(array.nbytes + 256 for array in members.values()))
    with write_atomically(path) as file:
        np.savez(file, **members)


def load(path: str | os.PathLike[str]) -> Any:
    """Load a model or index that was saved by this release or an earlier one.

    Loading never executes code from the file.
    """
    name = os.fspath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{name}: not a model file, but a directory or device")
    with open(path, "rb") as file:
        try:
            if file.read(2) != b"PK":
                raise _UnsupportedFileError("not a scenerec model file or index")
            with zipfile.ZipFile(file) as archive:
                header = _read_header(archive)
                arrays = {name: _read_array(archive, name) for name in header["arrays"]}
            record = migrate(Record(header, unpack_weights(arrays)))
            return get_registered_class(header["type"]).from_record(record)
        except (_UnsupportedFileError, MissingExtraError) as error:
            raise ValueError(f"{name}: {error}") from None
        # zipfile, NumPy and `from_record` raise many exception types on corrupt data.
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"{name}: the model file is damaged ({cause})") from error


def is_archive(path: str | os.PathLike[str]) -> bool:
    """Whether `path` has the ZIP signature, which no supported image format has."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"PK"


def is_index_file(path: str | os.PathLike[str]) -> bool:
    """Whether the header's type is `ImageIndex`. False for a damaged file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_header(archive).get("type") == "ImageIndex"
    except Exception:
        return False


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise _UnsupportedFileError(
            f"the model has {size:,} bytes, which exceeds the limit of {MAX_BYTES:,}"
        )


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    _check_size(sum(member.file_size for member in archive.infolist()))
    header = None
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    if sizes.get("header.npy", math.inf) <= _MAX_HEADER_BYTES:
        header = json.loads(_read_array(archive, "header").tobytes())
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise _UnsupportedFileError("not a scenerec model file or index")
    if header["version"] > VERSION:
        newer = f"format version {header['version']} is newer than this release's {VERSION}"
        raise _UnsupportedFileError(f"{newer}; upgrade scenerec_rs")
    return header


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as file:
        # Validate the declared shape before NumPy allocates the array.
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        size = file.tell() + math.prod(shape) * dtype.itemsize
        if dtype.kind not in "biuf" or size != member.file_size:
            raise ValueError(f"{member.filename} is not a numeric array of its declared size")
        file.seek(0)
        array = np.lib.format.read_array(file, allow_pickle=False)
    if not np.isfinite(array).all():
        raise ValueError(f"{member.filename} contains NaN or infinity")
    return array
