"""URLs as they may be shown or saved: without their secrets."""

from __future__ import annotations

import os
import re
from typing import Any

# A password, any user of a web server, and a query. Azure's `container@account` is no secret.
PRIVATE = re.compile(r"(?<=://)[^/@:]*:[^/]*@|(?:(?<=http://)|(?<=https://))[^/]*@|\?[^\s'\"]*")


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path


def shown(path: str | os.PathLike[str]) -> str:
    """A path as it is, or a URL without its secrets."""
    return PRIVATE.sub("", str(path)) if is_url(path) else os.fspath(path)


def without_secrets(settings: Any) -> Any:
    """Hyperparameters, in which they may lie at any depth."""
    if type(settings) in (dict, list, tuple):
        if not isinstance(settings, dict):
            return type(settings)(map(without_secrets, settings))
        return {k: without_secrets(v) for k, v in settings.items() if k != "storage_options"}
    return shown(settings) if is_url(settings) else settings
