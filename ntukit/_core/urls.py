"""URLs as they may be shown or saved: without their logins and their queries."""

from __future__ import annotations

import os
import re
from typing import Any

_SLASHES = r"[/\\]{1,2}(?![/\\])"  # A `Path` leaves one of the two, and on Windows turns it round.
_ANY_SCHEME, _WEB_SCHEME = rf"(?<=\w\w)(:{_SLASHES})", rf"(https?:{_SLASHES})"
_NO_PORT = r"(?!\d+[/\\?]|//|\d*\W*(?:\s|$))"
_USER = r"[^/\s:?\[]*"
_REST = r"\S*?(?=['\".,:;)\]]*(?:\s|$))"  # of a word, without the sentence's punctuation
# Each pattern's one group is what stays. Azure's `container@account` is no secret.
_SECRETS = (
    rf"{_ANY_SCHEME}{_USER}:(?!\d+\?)[^/\s]*@",  # a user and a password
    rf"{_ANY_SCHEME}{_USER}:{_NO_PORT}[^@\n]*@",  # the same, with a slash or a space in it
    rf"{_WEB_SCHEME}[^/\s?]*@",  # a token in the user's place
    rf"{_WEB_SCHEME}{_USER}:{_NO_PORT}{_REST}",  # a login that a message has cut short
    rf"(?<=\w\w)(:{_SLASHES}[^\s?]*)\?{_REST}",  # a query
)


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path


def is_spoilt_url(path: str | os.PathLike[str]) -> bool:
    """Whether a `Path` has been made of a URL, which has cost it a slash."""
    text = os.fspath(path)
    return bool(re.match(r"\w\w+:[/\\](?![/\\])", text)) and not os.path.exists(text)


def hide_secrets(text: str) -> str:
    """Any text, without the secrets of the URLs in it. ntukit's messages all pass through this."""
    for pattern in _SECRETS:
        text = re.sub(pattern, r"\1", text, flags=re.IGNORECASE)
    return text


def shown(path: str | os.PathLike[str]) -> str:
    """A path as it is, or a URL without its secrets."""
    text = os.fspath(path)
    if not (is_url(text) or is_spoilt_url(text)) or text.startswith("file:///"):
        return text
    return hide_secrets(text).partition("?")[0]  # Here, a space does not end the URL.


def without_secrets(settings: Any) -> Any:
    """Hyperparameters, in which they may lie at any depth."""
    if type(settings) is dict:
        return {k: without_secrets(v) for k, v in settings.items() if k != "storage_options"}
    if type(settings) in (list, tuple):
        return type(settings)(map(without_secrets, settings))
    if isinstance(settings, (str, os.PathLike)) and shown(settings) != os.fspath(settings):
        return shown(settings)
    return settings
