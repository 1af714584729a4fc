"""Dataset discovery and train/test splitting.

`scanning` lists the files and parses the tables once. `reading` resolves the labels (`labelling`)
and the split (`predefined_split`). `splitting` draws a split if there is none.
"""

import lazy_loader

# The exports in __init__.pyi are imported lazily, because most commands need only `tree`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
