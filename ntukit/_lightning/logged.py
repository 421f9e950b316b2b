"""A DataModule's settings as its Trainer's loggers get them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytorch_lightning.utilities import AttributeDict

from ntukit._core.text import count_text

_MOST_NAMES = 20


class _Logged(NamedTuple):
    """What one logger has had."""

    users_keys: set[str]
    settings: list[str]


_LOGGED: weakref.WeakKeyDictionary[Any, _Logged] = weakref.WeakKeyDictionary()


def for_logger(settings: Mapping[str, Any], trainer: Any) -> dict[str, Any]:
    """The settings under keys that are free, since Lightning and some loggers refuse two values.

    A key that the model or the logger has already becomes `data_<key>`. If a logger gets a second
    set of settings, as from another DataModule for the test, all of its keys become `data2_<key>`.
    """
    # Keys with an underscore are LightningCLI's own.
    plain = {key: _readable(value) for key, value in settings.items() if not key.startswith("_")}
    first = _Logged({key for logger in trainer.loggers for key in _keys_in(logger)}, [])
    users_keys, earlier = _LOGGED.setdefault(trainer.logger or trainer, first)
    if repr(plain) not in earlier:
        earlier.append(repr(plain))
    number, logged = earlier.index(repr(plain)) + 1, AttributeDict()
    of_model = trainer.lightning_module.hparams_initial
    for key, value in plain.items():
        name = key if number == 1 else f"data{number}_{key}"
        while name in of_model or name in users_keys or name in logged:
            name = f"data_{name}"
        logged[name] = value
    return logged


def _keys_in(logger: Any) -> list[str]:
    """Lightning's TensorBoard and CSV loggers keep them, and would overwrite a value in silence."""
    holders = logger, getattr(logger, "_experiment", None)
    found = (getattr(holder, "hparams", None) for holder in holders)
    return [key for hparams in found if isinstance(hparams, Mapping) for key in hparams]


def _readable(value: Any) -> Any:
    """Without tuples, which plain YAML lacks, and with long lists of names as their counts."""
    if isinstance(value, Mapping):
        return {key: _readable(item) for key, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return value
    if len(value) > _MOST_NAMES and all(isinstance(item, str) for item in value):
        return count_text(len(value), "name")
    return [_readable(item) for item in value]
