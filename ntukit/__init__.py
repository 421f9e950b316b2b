"""Fast, exact loading of NTU RGB+D point-cloud video.

`__init__.pyi` lists the public names. Each is imported on first use, so the command line starts
at once, and torch and Lightning are imported only by those who need them.
"""

import lazy_loader

from ntukit._core.pickled_names import register_pickled_modules

__version__ = "2.0.0"

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("compat", "ops")]

register_pickled_modules()
