"""The entry point: runs a command, and turns what goes wrong into a message and an exit status."""

from __future__ import annotations

import errno
import gc
import importlib
import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from ntukit._cli.parser import make_parser
from ntukit._core.errors import NtukitError, note

_MODULES = {"preprocess": "building", "verify": "building", "demo": "demo"}
_CARRY_ON = " Finished parts are kept, and the same command carries on."


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")


def _describe(error: OSError, args: Namespace) -> str:
    where = error.filename or getattr(args, "out", None) or args.command
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{where}: the disk is full ({error.strerror}). Free some space."
    return f"{where}: {error.strerror or error}."


def _import_command(name: str, is_program: bool) -> Callable[[Namespace], int]:
    """Only what it needs, and not at the top, so that `--help` is quick.

    Searching Numba's objects for garbage, again and again, would take a tenth of a small build.
    """
    if is_program:
        gc.disable()
    module = importlib.import_module(f"ntukit._cli.{_MODULES.get(name, 'reading')}")
    if is_program:
        gc.freeze()
        gc.enable()
    command: Callable[[Namespace], int] = getattr(module, f"run_{name}")
    return command


def _run_script(args: Namespace) -> int:
    """Apart from the other commands, since it must not wait for their imports."""
    from ntukit._core import options
    from ntukit.compat._launcher import launch

    loaders: dict[str, Any] = {"preload": True} if args.preload else {}
    if args.window_videos is not None:
        loaders["window_videos"] = options.integer("--window-videos", args.window_videos)
    if args.cache_gb is not None:
        loaders["cache_gb"] = options.number("--cache-gb", args.cache_gb, 0)
    return launch(args.script[args.script[0] == "--" :], loaders)


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A path need not be valid in its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    resumable = _CARRY_ON if args.command == "preprocess" else ""
    try:
        if args.command == "run":
            return _run_script(args)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _import_command(args.command, is_program=argv is None)(args)
            sys.stdout.flush()
            return status
    except NtukitError as error:
        note(f"error: {error}")
    except BrokenPipeError:  # As under `| head`. Python would complain again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        note(f"error: {_describe(error, args)}{resumable}")
    except MemoryError:
        note(f"error: out of memory.{resumable}")
    except KeyboardInterrupt:
        note(f"Interrupted.{resumable}")
        return 130
    return 1
