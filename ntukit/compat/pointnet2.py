"""PointNet++'s CUDA extension, with nothing to compile."""

from __future__ import annotations

import importlib.abc
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ntukit._core.errors import warn
from ntukit.compat import _extension

__all__ = ["install"]


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers the import of some names with modules that hold these functions."""

    def __init__(self, names: list[str], functions: list[str]) -> None:
        self.names, self._functions = names, functions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.names:
            return None
        return ModuleSpec(name, self, origin="ntukit", is_package=not self._functions)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({name: getattr(_extension, name) for name in self._functions})


_PACKAGES = _Finder(["pointnet2", "pointnet2_ops"], [])
_EXTENSIONS = _Finder([f"{name}._ext" for name in _PACKAGES.names], _extension.__all__)


def install() -> None:
    """Make `import pointnet2._ext` and `import pointnet2_ops._ext` work, on any device.

    Call it before you import the model. A code base's own `pointnet2_utils.py` then runs
    unedited. A second call does nothing.

    If the compiled extension is installed too, ntukit's takes its place in this process, and the
    rest of that package stays. If it has been imported already, it stays, and you get a warning.

    Examples:
        >>> ntukit.compat.pointnet2.install()
        >>> import pointnet2_utils
    """
    if _EXTENSIONS in sys.meta_path:
        return
    sys.meta_path.insert(0, _EXTENSIONS)
    sys.meta_path.append(_PACKAGES)  # Only for a package that nothing else provides.
    for name in _EXTENSIONS.names:
        if name in sys.modules:
            warn(
                f"{name} has been imported already, so it stays in use. To use ntukit's, call "
                "pointnet2.install() before you import the model."
            )
        elif (
            spec := PathFinder.find_spec(name.split(".")[0])
        ) and not spec.submodule_search_locations:
            warn(f"{spec.origin} hides the package of {name}. Rename that file.")
