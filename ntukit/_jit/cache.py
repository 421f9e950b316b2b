"""Compiled kernels on disk, in a form that any processes and CPUs can share.

Numba's own cache numbers a function's files without a lock, so two processes can leave one with
the other's code. It also misses an edit to a callee. Here each file is named after all that its
code depends on, and its checksum covers that too. Numba still chooses the folder.
"""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps


def _digest(*pieces: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(pieces)).digest()


# Every module counts, since any constant may be compiled in.
_REVISION = _digest(*map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))
_STACK = _REVISION, sys.version, numba.__version__, llvmlite.__version__, np.__version__


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A file that cannot be written, read or trusted costs a compile."""

    def _place(self, signature: Any, codegen: Any) -> tuple[Path, bytes]:
        name = self._py_func.__module__, self._py_func.__qualname__
        facts = name, signature, codegen.magic_tuple(), numba.config.BOUNDSCHECK, _STACK
        key = _digest(repr(facts).encode())
        return Path(self.cache_path, f"{name[1]}-{key[:12].hex()}.nbc"), key

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba would also import all that compiling needs: 0.5 s.
        path, key = self._place(signature, context.codegen())
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            if content[: len(key)] == _digest(key, code := content[len(key) :]):
                return self._impl.rebuild(context, pickle.loads(code))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        path, key = self._place(signature, compiled.codegen)
        code, draft = dumps(self._impl.reduce(compiled)), path.with_name(f"{uuid.uuid4().hex}.tmp")
        with contextlib.suppress(OSError):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(_digest(key, code) + code)
                draft.replace(path)
            finally:
                draft.unlink()


def cache_for(function: Any) -> Any:
    try:
        return KernelCache(function)
    except RuntimeError:  # No folder for the cache is writable.
        return NullCache()
