"""The names under which pickles and checkpoints of every release hold `Camera` and `Split`.

torch's allow-list for `weights_only=True` knows a class by its module's name and its own. So these
two keep the modules in which they were first released, and `ClipConfig` and `Tubes` never move.
"""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

CAMERA_MODULE, SPLIT_MODULE = "ntukit._camera", "ntukit._protocols.splits"


def _value_class(name: str) -> Any:
    if name not in ("Camera", "Split"):
        raise AttributeError(name)
    return getattr(importlib.import_module("ntukit"), name)


def register_pickled_modules() -> None:
    """pickle imports `ntukit` before it looks for one of these, so this is early enough."""
    for name in (CAMERA_MODULE, SPLIT_MODULE.rpartition(".")[0], SPLIT_MODULE):
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name])["__getattr__"] = _value_class
