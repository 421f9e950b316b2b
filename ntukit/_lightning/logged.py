"""A DataModule's settings as its Trainer's loggers get them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

from pytorch_lightning.utilities import AttributeDict

from ntukit._core.text import count_text

_MOST_NAMES = 20
_LOGGED: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()  # by logger


def for_logger(settings: Mapping[str, Any], trainer: Any) -> dict[str, Any]:
    """The settings under keys that are free, since Lightning and some loggers refuse two values.

    A key that the model has too becomes `data_<key>`. If a logger gets a second set of settings,
    as from another DataModule for the test, all of its keys become `data2_<key>`.
    """
    # Keys with an underscore are LightningCLI's own.
    plain = {key: _readable(value) for key, value in settings.items() if not key.startswith("_")}
    earlier = _LOGGED.setdefault(trainer.logger or trainer, [])
    if repr(plain) not in earlier:
        earlier.append(repr(plain))
    number, logged = earlier.index(repr(plain)) + 1, AttributeDict()
    of_model = trainer.lightning_module.hparams_initial
    for key, value in plain.items():
        name = key if number == 1 else f"data{number}_{key}"
        while name in of_model or name in logged:
            name = f"data_{name}"
        logged[name] = value
    return logged


def _readable(value: Any) -> Any:
    """Without tuples, which plain YAML lacks, and with long lists of names as their counts."""
    if isinstance(value, Mapping):
        return {key: _readable(item) for key, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return value
    if len(value) > _MOST_NAMES and all(isinstance(item, str) for item in value):
        return count_text(len(value), "name")
    return [_readable(item) for item in value]
