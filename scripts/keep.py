"""Prints this environment's torch and NumPy as requirements, so that an installer keeps them."""

import contextlib
from importlib import metadata

for name in ("torch", "numpy"):
    with contextlib.suppress(metadata.PackageNotFoundError):
        print(f"{name}=={metadata.version(name)}")
