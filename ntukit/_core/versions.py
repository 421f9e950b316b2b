"""What older Pythons lack. No other module branches on the version."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

__all__ = ["dataclass"]

if sys.version_info >= (3, 10):
    from dataclasses import dataclass
else:

    def dataclass(*, kw_only: bool, **options: Any) -> Callable[[Any], Any]:
        """`dataclasses.dataclass`, with its `kw_only`."""

        def decorate(cls: Any) -> Any:
            cls = dataclasses.dataclass(cls, **options)
            if kw_only:
                cls.__init__ = _keywords_only(cls.__init__)
            return cls

        return decorate

    def _keywords_only(init: Any) -> Any:
        @functools.wraps(init)
        def wrapper(self: Any, **fields: Any) -> None:
            init(self, **fields)

        first, *rest = inspect.signature(init).parameters.values()
        keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in rest]
        wrapper.__signature__ = inspect.Signature([first, *keywords])
        return wrapper
