"""What it takes to reach a URL, kept out of everything that is shown or saved."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterator, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from ntukit._core.errors import OptionError, StoreError
from ntukit._core.urls import hide_secrets, is_spoilt_url, is_url, shown

_CHAIN = re.compile(r"^\w+::|::\w+://")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


class Secrets(NamedTuple):
    url: str
    options: dict[str, Any]

    def __repr__(self) -> str:
        return "<secrets>"

    def scrub(self, text: str) -> str:
        """A library's message without them."""
        parts = urlsplit(self.url)
        words = [parts.password or parts.username or "", *parts.query.split("&")]
        words += [*map(unquote, words), *dict(parse_qsl(parts.query)).values()]
        for secret in sorted([*words, *_texts(self.options)], key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) > 3 else text
        return hide_secrets(text)


_KNOWN: dict[str, Secrets] = {}


class Access(str):
    """A random token for some secrets. Only the processes that this one starts get the secrets."""

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def _remember(token: str, secrets: Secrets | None) -> Access:
    if secrets:
        _KNOWN[token] = secrets
    return Access(token)


ForkingPickler.register(Access, lambda token: (_remember, (str(token), _KNOWN.get(token))))


def _has_one_reading(url: str) -> bool:
    try:
        return urlsplit(url).hostname == urlsplit(shown(url)).hostname
    except ValueError:
        return False


def check_url(path: str | os.PathLike[str]) -> None:
    """Refuse a chain, and a URL whose password could be taken for its server or its path."""
    if is_url(path) and _CHAIN.search(str(path)):
        raise OptionError(
            f"{shown(path)} is a chain of URLs. Give the URL of the store's folder or zip alone. "
            "In place of a cache, which would keep a download that was cut, make a local copy."
        )
    if is_spoilt_url(path) or (is_url(path) and not _has_one_reading(str(path))):
        raise OptionError(  # It may hold a secret, so it is not shown.
            "The store's URL is malformed. Give it as text and not as a Path, and percent-encode "
            "its password: / is %2F."
        )


def access_for(path: str | os.PathLike[str], storage_options: Any) -> Access | None:
    """None if there is nothing to hide."""
    if storage_options is not None and not isinstance(storage_options, Mapping):
        kind = type(storage_options).__name__  # Its value must not be shown.
        raise OptionError(f"storage_options must be a dict of fsspec's options, not a {kind}.")
    check_url(path)
    if not is_url(path) or (not storage_options and shown(path) == path):
        return None
    return _remember(uuid.uuid4().hex, Secrets(str(path), dict(storage_options or {})))


def secrets_of(url: str, access: str | None) -> Secrets:
    if access is None:
        return Secrets(url, {})
    if access not in _KNOWN:
        raise StoreError(
            f"{url} was opened with storage_options or a secret in its URL, and no pickle holds "
            "those. Open the store again, or give them through the environment."
        )
    secrets = _KNOWN[access]
    is_same = shown(secrets.url).rstrip("/") == url.rstrip("/")
    return secrets if is_same else secrets._replace(url=url)
