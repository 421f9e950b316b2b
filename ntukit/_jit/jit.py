"""How kernels are compiled: serial, without the GIL, and cached on disk where that is possible."""

from __future__ import annotations

import functools
import multiprocessing
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event, sigutils
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import infer_global, make_overload_template
from tqdm import tqdm

from ntukit._core.errors import NtukitError
from ntukit._jit.cache import KernelCache, cache_for

_Function = TypeVar("_Function", bound="Callable[..., Any]")

# Floating point is strict, so that results are the same on every CPU.
_OPTIONS = {"error_model": "numpy", "fastmath": False}
signed: Callable[[Any], int] = numba.int64  # Numba's own `int` leaves an unsigned number unsigned.


def _copy_for(use: str, function: Any) -> Any:
    """Each use is compiled with other options, so it needs its own name in the cache."""
    if numba.config.DISABLE_JIT:
        raise NtukitError("NUMBA_DISABLE_JIT is set, and ntukit's kernels need Numba. Unset it.")
    copy = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ = f"{function.__qualname__}_{use}"
    return copy


def _compiled(function: _Function, allocates: bool) -> _Function:
    def jit(copy: Any, **options: Any) -> Any:
        compiled = numba.njit(_nrt=allocates, no_cfunc_wrapper=True, **_OPTIONS, **options)(copy)
        compiled._cache = cache_for(copy)
        return compiled

    @functools.lru_cache(maxsize=None)
    def for_python() -> Any:
        return jit(_copy_for("python", function), nogil=True)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return for_python()(*arguments)

    # Other kernels call a copy that has no wrapper for Python, which compiles in half the time.
    # This is `numba.extending.overload`, but with our cache.
    template = make_overload_template(
        call, lambda *_: _copy_for("inner", function), {}, strict=False, inline="never"
    )
    template._get_jit_decorator = lambda _: lambda: functools.partial(jit, no_cpython_wrapper=True)
    infer_global(call, numba.types.Function(template))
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
    return cast(_Function, compiled.__wrapped__)  # type: ignore[attr-defined]


@global_compiler_lock  # Or each thread that starts would compile its own.
@functools.lru_cache(maxsize=None)
def as_c_function(compiled: Callable[..., int]) -> Any:
    """A kernel of word-sized integers, for `call_address`.

    A kernel is compiled again into each of its callers, but a C function is compiled once.
    """
    copy = _copy_for("c", in_python(compiled))
    signature = sigutils.normalize_signature(numba.intp(*[numba.intp] * copy.__code__.co_argcount))
    function: Any = CFunc(copy, signature, locals={}, options={**_OPTIONS, "_nrt": False})
    function._cache = cache_for(copy)
    function.compile()
    return function


class _Notice(event.Listener):  # type: ignore[misc]
    """Tells a user at a terminal why nothing seems to happen."""

    is_due = True

    def on_start(self, started: Any) -> None:
        compiled = started.data["dispatcher"]
        if not self.is_due or not str(compiled.py_func.__module__).startswith("ntukit."):
            return
        self.is_due = False
        if multiprocessing.parent_process() is None and sys.stderr and sys.stderr.isatty():
            how_often = (
                "That happens once for each kind of work, and takes a few seconds."
                if isinstance(compiled._cache, KernelCache)
                else "Set NUMBA_CACHE_DIR to a writable folder, and that will happen only once."
            )
            tqdm.write(f"ntukit is compiling its code for this CPU. {how_often}", sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
