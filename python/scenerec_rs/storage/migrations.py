"""Migration of a file from any released format version to the current one.

A migration modifies the header and the arrays in place. It uses no estimator classes, so a released
migration never needs to change.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._base.named_arrays import Arrays


class Record(NamedTuple):
    """The contents of a model file."""

    header: dict[str, Any]
    arrays: Arrays


def _add_settings(value: Any, new_settings: dict[str, dict[str, Any]]) -> None:
    """Recursively merge `new_settings[type]` into each dict in `value` that has that "type"."""
    if isinstance(value, dict):
        value |= new_settings.get(value.get("type", ""), {})
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _add_settings(item, new_settings)


def _to_version_2(record: Record) -> None:
    record.header["type"], record.header["chosen"] = "SceneClassifier", ""
    record.arrays["encoder.levels.bands"] = np.array(3)
    record.arrays["suspects"] = np.empty((0, 4))
    record.arrays["encoder.levels.pillow_only"] = np.array(True)
    local_settings: dict[str, Any] = {"extra": []}
    sift_settings = {"noise_floor": 0.0, "color_weight": 0.0, "scale_weight": 0.0, "turned": False}
    new_settings = {
        "BagOfWords": local_settings,
        "Vlad": local_settings,
        "FisherVector": local_settings | {"turns": False, "widen": 1.0},
    }
    _add_settings(
        record.header, new_settings | {"DenseSift": sift_settings, "Svm": {"loss": "hinge"}}
    )


def _to_version_3(record: Record) -> None:
    # A version 1 model that was saved again as version 2 has this flag.
    has_sha1 = bool(record.arrays.get("encoder.levels.pillow_only", False))
    for name in [name for name in record.arrays if name.endswith(("always_alpha", "pillow_only"))]:
        del record.arrays[name]
    record.arrays.pop("classifier.self_similarities_", None)
    if record.header["type"] == "SceneClassifier":
        record.header.update(augment=True, glance=True, random_state=None)
        record.header.update(label_digest=None, backbone=None, backbone_tolerance=0.003)
        record.header["tiles"] = {"pixel_size": None, "band_names": None}
        record.header["fingerprint"] = {
            "algorithm": "sha1" if has_sha1 else "xxh3",
            # Version 1 decoded a JPEG at a minimum of 1.5 times the working size.
            "decode_scale": 1.5 if has_sha1 else 1.0,
        }


def _to_version_4(record: Record) -> None:
    _add_settings(record.header, {"FisherVector": {"fine_detail": False}})


# `_MIGRATIONS[i]` migrates version i + 1 to version i + 2.
_MIGRATIONS: list[Callable[[Record], None]] = [_to_version_2, _to_version_3, _to_version_4]
VERSION = 1 + len(_MIGRATIONS)


def migrate(record: Record) -> Record:
    version = record.header["version"]
    if version not in range(1, VERSION + 1):
        raise ValueError(f"unknown format version {version!r}, expected 1 to {VERSION}")
    for migration in _MIGRATIONS[version - 1 :]:
        migration(record)
    return record
