"""How kernels are compiled: serial, without the GIL, and cached on disk where that is possible."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound="Callable[..., Any]")


def _kernel_revision() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    with_kernels = (text for text in sources if b"@kernel" in text or b"@intrinsic" in text)
    return f"{zlib.crc32(b''.join(with_kernels)):08x}"


_REVISION = _kernel_revision()


def kernel(function: _Function) -> _Function:
    """Compile with strict floating point, so that results are the same on every CPU."""
    # Numba's cache misses an edit to a callee in another file. It names its files after the
    # function, so a name that changes with any kernel's source keeps stale code out.
    function.__qualname__ += f"_{_REVISION}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": False}
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder for the cache is writable.
        return cast(_Function, numba.njit(**options)(function))


def in_python(compiled: _Function) -> _Function:
    """A kernel's own source, for whole arrays: NumPy runs it as fast, with no compiling."""
    return cast(_Function, getattr(compiled, "py_func", compiled))
