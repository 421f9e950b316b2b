"""The module names that users' pickles and checkpoints hold, which must load for ever.

`Camera` and `Split` also keep their released `__module__`, because torch's allow-list for
`weights_only=True` knows a class by that name alone. A class whose attributes have changed takes
the old ones in its `__setstate__`.
"""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

# Modules that are gone, each with the module that has its classes now. With None, they are gone
# too, and whatever held one builds itself anew without it.
_RELEASED = {
    "ntukit._camera": "ntukit._core.camera",
    "ntukit._demo": None,
    "ntukit._demo.model": "ntukit._tools.demo.model",  # Users' copies of train.py import it.
    "ntukit._protocols": None,
    "ntukit._protocols.splits": "ntukit._datasets.splits",
    "ntukit._sampling.batch": None,
    "ntukit._store.settings": "ntukit._store.spec",
    "ntukit._training": None,
    "ntukit._training.batches": "ntukit._loading.batches",
    "ntukit._training.datamodule": "ntukit._lightning.datamodule",
    "ntukit._training.dataset": "ntukit._torch.dataset",
    "ntukit._training.feeds": None,
    "ntukit._training.host": None,
    "ntukit._training.loader": None,
    "ntukit._training.metric": "ntukit._lightning.metric",
    "ntukit._training.position": None,
    "ntukit._training.wait": "ntukit._lightning.monitor",
}


class Gone:
    """Stands in for an object of a private class of release 1.0."""

    def __new__(cls, *_fields: Any) -> Gone:
        return super().__new__(cls)


class _Forwarder(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name.lstrip("_")[:1].isupper():  # Tools look through all modules, for other names.
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        now = _RELEASED[self.__name__]
        return Gone if now is None else getattr(importlib.import_module(now), name)


def register_released_modules() -> None:
    """pickle imports `ntukit` before it looks for one of these, so this is early enough."""
    for name in _RELEASED:
        sys.modules[name] = _Forwarder(name)
