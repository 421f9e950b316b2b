"""The errors, the warning and the notes that ntukit gives. None shows a URL's secrets."""

from __future__ import annotations

import functools
import os
import sys
import warnings

from ntukit._core.urls import hide_secrets


class NtukitError(Exception):
    """Base of ntukit's own errors, such as those for a bad option, source or store."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(hide_secrets(each) if isinstance(each, str) else each for each in args))


class StoreError(NtukitError):
    """A store is absent, unfinished, damaged, too new, or cannot do what was asked."""


class NoStoreError(StoreError):
    """There is no store at that path, not even a damaged one."""


class SourceError(NtukitError):
    """A source file cannot be converted."""


class OptionError(NtukitError, ValueError):
    """An option or argument breaks its rule."""


class UnknownOptionError(OptionError, TypeError):
    """No option has that name. Python itself raises TypeError for this."""


class MissingExtraError(NtukitError, ImportError):
    """A library that is not installed, or is too old, is needed."""


class UnknownVideoError(NtukitError, KeyError):
    """A store has no video of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the sentence in quotes.


class MissingVideoFileError(UnknownVideoError, FileNotFoundError):
    """The same, for a video that is asked for as a file."""


class NtukitWarning(UserWarning):
    """Something that changes what a run sees, such as videos that are missing or dropped."""


def note(message: str) -> None:
    """A command's results go to stdout, and all else here."""
    print(hide_secrets(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside this package."""
    package = os.path.dirname(os.path.dirname(__file__))
    inside = package + os.sep, functools.__file__  # for `cached_property`
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(hide_secrets(message), NtukitWarning, stacklevel=level)
