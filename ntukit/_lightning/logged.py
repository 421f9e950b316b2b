"""A DataModule's settings as its Trainer's loggers get them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ntukit._core.text import count_text

_MOST_NAMES = 20


def for_logger(settings: Mapping[str, Any], of_model: Mapping[str, Any]) -> dict[str, Any]:
    """A key that the model has too becomes `data_<key>`, since Lightning refuses two values."""
    return {
        f"data_{key}" if key in of_model else key: _readable(value)
        for key, value in settings.items()
        if not key.startswith("_")  # LightningCLI's own
    }


def _readable(value: Any) -> Any:
    """Without tuples, which plain YAML lacks, and with long lists of names as their counts."""
    if isinstance(value, Mapping):
        return {key: _readable(item) for key, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return value
    if len(value) > _MOST_NAMES and all(isinstance(item, str) for item in value):
        return count_text(len(value), "name")
    return [_readable(item) for item in value]
