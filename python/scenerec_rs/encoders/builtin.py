"""Vocabularies that ship with the package. scripts/learn_vocabularies.py writes them."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .._base.estimator import get_settings
from .._base.named_arrays import Arrays, select_prefix
from .descriptors import Descriptor

VOCABULARY_PATH = Path(__file__).with_name("vocabularies.npz")
# These parameters do not affect the distribution of descriptor values.
_IGNORED_PARAMETERS = ("step", "weight", "n_words", "pca_dims")


def make_vocabulary_key(descriptor: Descriptor | None, settings: list[Any]) -> str:
    parameters = get_settings(descriptor) or {}
    relevant = {
        name: value for name, value in parameters.items() if name not in _IGNORED_PARAMETERS
    }
    return json.dumps([relevant, get_settings(settings)], sort_keys=True)


@cache
def load_builtin_vocabularies() -> dict[str, Arrays]:
    """Return each built-in channel's read-only arrays, keyed by `make_vocabulary_key`."""
    with np.load(VOCABULARY_PATH) as file:
        arrays = dict(file)
    for array in arrays.values():
        array.flags.writeable = False
    keys = json.loads(arrays["keys"].tobytes())
    return {key: select_prefix(str(index), arrays) for index, key in enumerate(keys)}
