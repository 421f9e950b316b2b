"""What users' pickles and checkpoints hold, which must load for ever.

A new pickle names public classes, and holds each private object as a dict of its constructor's
arguments. So the arguments of the classes in `_KINDS` keep their names, and new ones need defaults.

Pickles of releases 1.0 and 1.1 name private modules, which `_RELEASED` leads to their classes.
`ClipConfig`, `Tubes`, `Camera` and `Split` keep their released `__module__`, because torch's
allow-list for `weights_only=True` knows a class by that name alone.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import types
from typing import Any

_TAG = "ntukit"
_KINDS = {
    "_core.camera": "Camera",
    "_datasets.own": "TableRows",
    "_datasets.splits": "Split",
    "_lightning.experiment": "Experiment",
    "_lightning.samplers": "SideSampler",
    "_loading.batches": "BatchMaker",
    "_loading.epochs": "Epochs Shuffling",
    "_loading.position": "Position",
    "_loading.preload": "Preloaded",
    "_sampling.config": "ClipConfig Tubes",
    "_sampling.engine": "Engine",
    "_sampling.store_plan": "StorePlan",
    "_store.catalog": "Catalog",
    "_store.held": "Needs",
    "_store.manifest": "Manifest PartEntry SkeletonEntry",
    "_store.spec": "Spec Settings Geometry",
    "_torch.orders": "WindowedBatches",
    "compat._index_map": "IndexMap",
}
_HOMES = {kind: module for module, kinds in _KINDS.items() for kind in kinds.split()}

# Modules that are gone, each with the module that has its classes now, and then classes that are
# gone, each with its successor. With None, whatever held one builds itself anew without it.
_RELEASED = {
    "_camera": "_core.camera",
    "_demo": None,
    "_demo.model": "_tools.demo.model",  # Users' copies of train.py import it.
    "_lightning.counting": "_loading.position",
    "_protocols": None,
    "_protocols.splits": "_datasets.splits",
    "_sampling.batch": None,
    "_store.settings": "_store.spec",
    **dict.fromkeys(f"_training{s}" for s in ("", ".feeds", ".host", ".loader", ".position")),
    "_training.batches": "_loading.batches",
    "_training.datamodule": "_lightning.datamodule",
    "_training.dataset": "_torch.dataset",
    "_training.metric": "_lightning.metric",
    "_training.wait": "_lightning.monitor",
    "InOrder": "Epochs",
    "Recipe": None,
    "Shuffled": "Epochs",
    "TrainerPosition": "Position",
    "TrainingLoader": "SideLoader",
}


def _class(module: str | None, name: str | None) -> Any:
    return getattr(importlib.import_module(f"ntukit.{module}"), name) if module and name else Gone


def _parameters(cls: Any) -> list[str]:
    return getattr(cls, "_fields", None) or list(inspect.signature(cls.__init__).parameters)[1:]


def _arguments(value: Any) -> dict[str, Any]:
    arguments: dict[str, Any] = {_TAG: type(value).__name__}
    for key in _parameters(type(value)):
        item: Any = getattr(value, key if hasattr(value, key) else f"_{key}")
        item = str(item) if key == "path" else item
        arguments[key] = item.tolist() if hasattr(item, "__array_interface__") else _saved(item)
    return arguments


def _saved(value: Any) -> Any:
    kind = type(value)
    if kind is list and value and type(value[0]).__name__ in _HOMES:
        return list(map(_saved, value))
    is_ours = kind.__name__ in _HOMES and kind.__module__.startswith("ntukit.")
    return _arguments(value) if is_ours and not isinstance(value, Unnamed) else value


def _is_saved(value: Any) -> bool:
    return type(value) is dict and str(value.get(_TAG)) in _HOMES


def _restored(value: Any) -> Any:
    if _is_saved(value):
        if "" not in value:  # All who shared the object share this dict, and get one new object.
            arguments = {key: _restored(item) for key, item in value.items() if key != _TAG}
            value[""] = _class(_HOMES[value[_TAG]], value[_TAG])(**arguments)
        return value[""]
    if type(value) is list and value and _is_saved(value[0]):
        return list(map(_restored, value))
    if type(value) is dict and any(map(_is_saved, value.values())):
        return {key: _restored(item) for key, item in value.items()}
    return value


class Unnamed:
    """A private class whose objects are shared. Only a `Restoring` object can unpickle one."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (_arguments(self),)

    def __setstate__(self, old: dict[str, Any]) -> None:
        type(self).__init__(self, **{k: old[k] for k in _parameters(type(self)) if k in old})


class Restoring:
    """A class that users pickle, and that holds private objects."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: _saved(value) for key, value in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({key: _restored(value) for key, value in state.items()})


class Gone:
    """Stands in for an object of a private class of release 1.0."""

    def __new__(cls, *_fields: Any) -> Gone:
        return super().__new__(cls)


def released_class(module: str, name: str) -> Any:
    """The `__getattr__` of a module that is gone, or that has lost a class."""
    module = module.partition(".")[2]
    # Tools look through all modules, for other names.
    if not name.lstrip("_")[:1].isupper() or not {module, name} & _RELEASED.keys():
        raise AttributeError(f"module 'ntukit.{module}' has no attribute {name!r}")
    return _class(_RELEASED.get(module, module), _RELEASED.get(name, name))


def register_released_modules() -> None:
    """pickle imports `ntukit` before it looks for one of these, so this is early enough."""
    for name in (f"ntukit.{name}" for name in _RELEASED if name.startswith("_")):
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name])["__getattr__"] = functools.partial(released_class, name)
