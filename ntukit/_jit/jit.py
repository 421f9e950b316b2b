"""How kernels are compiled: serial, without the GIL, and cached on disk where that is possible."""

from __future__ import annotations

import functools
import inspect
import multiprocessing
import sys
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload
from tqdm import tqdm

_Function = TypeVar("_Function", bound="Callable[..., Any]")

# Floating point is strict, so that results are the same on every CPU.
_OPTIONS = {"error_model": "numpy", "fastmath": False}
signed: Callable[[Any], int] = numba.int64  # Numba's own `int` leaves an unsigned number unsigned.
_MARKS_OF_COMPILED_CODE = ("kernel\ndef", "@traced", "llvmlite", "ntukit._jit.lanes")


def _kernel_revision() -> str:
    sources = (path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    compiled = (text for text in sources if any(mark in text for mark in _MARKS_OF_COMPILED_CODE))
    return f"{zlib.crc32(''.join(compiled).encode()):08x}"


_REVISION = _kernel_revision()


def _copy_for(use: str, function: Any) -> Any:
    """Numba names its cache files after a function, and misses an edit to a callee.

    So each use gets a copy with a name of its own, which changes with any kernel's source.
    """
    copy = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ = f"{function.__qualname__}_{use}_{_REVISION}"
    return copy


def _can_cache(function: Any) -> bool:
    try:
        numba.njit(cache=True)(function)
    except RuntimeError:  # No folder for the cache is writable.
        return False
    return True


def _compiled(function: _Function, allocates: bool) -> _Function:
    @functools.lru_cache(maxsize=None)
    def for_python() -> Any:
        return numba.njit(nogil=True, **options)(_copy_for("python", function))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return for_python()(*arguments)

    # Other kernels call a copy that has no wrapper for Python, which compiles in half the time.
    options = {**_OPTIONS, "cache": _can_cache(function), "_nrt": allocates}
    options["no_cfunc_wrapper"] = True
    inner = _copy_for("inner", function)
    overload(call, jit_options=options, strict=False)(lambda *_: inner)
    return cast(_Function, call)


def kernel(function: _Function) -> _Function:
    """Compile a function that makes no array. Numba then counts no references, which are slow.

    So it must not call a function that returns a new array, which would leak. It may return a view
    only inside a tuple, and only of an array that came from Python.
    """
    return _compiled(function, allocates=False)


def allocating_kernel(function: _Function) -> _Function:
    """Compile a function that makes arrays."""
    return _compiled(function, allocates=True)


def in_python(compiled: _Function) -> _Function:
    """A kernel's own source, for whole arrays: NumPy runs it as fast, with no compiling."""
    return cast(_Function, inspect.unwrap(compiled))


@global_compiler_lock  # Or each thread that starts would compile its own.
@functools.lru_cache(maxsize=None)
def as_c_function(compiled: Callable[..., int]) -> Any:
    """A kernel of word-sized integers, for `call_address`.

    A kernel is compiled again into each of its callers, but a C function is compiled once.
    """
    function = in_python(compiled)
    signature = numba.intp(*[numba.intp] * function.__code__.co_argcount)
    options = {**_OPTIONS, "cache": _can_cache(function), "_nrt": False}
    return numba.cfunc(signature, **options)(_copy_for("c", function))


class _Notice(event.Listener):  # type: ignore[misc]
    """Tells a user at a terminal why nothing seems to happen."""

    is_due = True

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if not self.is_due or not function.__qualname__.endswith(_REVISION):
            return
        self.is_due = False
        if multiprocessing.parent_process() is None and sys.stderr and sys.stderr.isatty():
            how_often = (
                "That happens once for each kind of work, and takes a few seconds."
                if _can_cache(function)
                else "Set NUMBA_CACHE_DIR to a writable folder, and that will happen only once."
            )
            tqdm.write(f"ntukit is compiling its code for this CPU. {how_often}", sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
