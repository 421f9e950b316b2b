"""Checks for options. Each returns a builtin value or names the option, the value and the rule."""

from __future__ import annotations

import difflib
import functools
import inspect
import math
import numbers
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from ntukit._core.errors import OptionError, UnknownOptionError
from ntukit._core.urls import is_spoilt_url, is_url, shown

_Function = TypeVar("_Function", bound="Callable[..., Any]")
_Fields = TypeVar("_Fields")


def refuse(option: str, value: object, rule: str) -> NoReturn:
    raise OptionError(f"{option}={value!r}: must be {rule}")


def integer(option: str, value: object, low: int = 1, high: int | None = None) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        result = int(value)
        if low <= result and (high is None or result <= high):
            return result
    bounds = f"of at least {low}" if high is None else f"from {low} to {high}"
    refuse(option, value, f"an integer {bounds}")


def counter(option: str, value: object) -> int:
    """A seed or an epoch: anything that fits one word of a random key."""
    return integer(option, value, 0, 2**64 - 1)


def number(option: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        result = float(value)
        if math.isfinite(result) and low <= result <= high:
            return result
    bounds = f" of at least {low:g}" if low > -math.inf else ""
    bounds += f" and at most {high:g}" if high < math.inf else ""
    refuse(option, value, f"a finite number{bounds}")


def positive(option: str, value: object) -> float:
    result = number(option, value)
    if result <= 0:
        refuse(option, value, "above 0")
    return result


def flag(option: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        refuse(option, value, "True or False")
    return bool(value)


def local_path(option: str, value: str | os.PathLike[str]) -> Path:
    """A URL is refused here, before the system can put its secrets in an error or a file's name."""
    if is_url(value) or is_spoilt_url(value):
        refuse(option, shown(value), "a path on this machine. Only a store is read from a URL.")
    return Path(value).expanduser()


def _nearest(word: object, known: Collection[str]) -> str:
    near = difflib.get_close_matches(str(word), known, 1)
    return f". Did you mean {near[0]!r}?" if near else ""


def choice(option: str, value: object, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        refuse(option, value, "one of " + ", ".join(map(repr, allowed)) + _nearest(value, allowed))
    return str(value)


def known_names(option: str, given: Iterable[object], known: Collection[str]) -> None:
    """Refuse a misspelt name, with the nearest right one."""
    for name in given:
        if name not in known:
            hint = _nearest(name, known) or f". It has {', '.join(known)}."
            raise UnknownOptionError(f"{option} has no option {name!r}{hint}")


def spelling_checked(function: _Function) -> _Function:
    """Answer a misspelt keyword with the nearest right one."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        known_names(function.__qualname__.partition(".")[0], keywords, known)
        return function(*args, **keywords)

    return cast(_Function, checked)


def fields_spelling_checked(cls: type[_Fields]) -> type[_Fields]:
    """The same for a dataclass."""
    cls.__init__.__qualname__ = cls.__name__
    cls.__init__ = spelling_checked(cls.__init__)  # type: ignore[method-assign]
    return cls
