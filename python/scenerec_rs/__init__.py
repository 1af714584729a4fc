"""Scene recognition on a CPU, with no pretrained weights."""

from importlib import import_module
from typing import Any

import lazy_loader

# The exports in __init__.pyi are imported lazily, because importing scikit-learn takes about 1 s.
_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    return _export(name)
