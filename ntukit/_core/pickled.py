"""The module names that users' pickles and checkpoints hold, which must load for ever.

`Camera` and `Split` also keep their released `__module__`, because torch's allow-list for
`weights_only=True` knows a class by that name alone.
"""

from __future__ import annotations

import sys
import types
from typing import Any

# Modules that are gone, each with the public classes that a release defined in it.
_RELEASED = {
    "ntukit._camera": ("Camera",),
    "ntukit._protocols": (),
    "ntukit._protocols.splits": ("Split",),
    "ntukit._training": (),
    "ntukit._training.metric": ("VideoAccuracy",),
    "ntukit._training.wait": ("DataWaitMonitor",),
}


class _Forwarder(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _RELEASED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(sys.modules["ntukit"], name)


def register_released_modules() -> None:
    """pickle imports `ntukit` before it looks for one of these, so this is early enough."""
    for name in _RELEASED:
        sys.modules[name] = _Forwarder(name)
