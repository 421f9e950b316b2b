"""Fuzz one parser with atheris: `python tests/fuzz.py png -max_total_time=180`."""

import gc
import sys
import tempfile
import types
import warnings
from pathlib import Path

import atheris

from parsers import PARSERS

# Kernels cannot be instrumented, so they run with Numba's bounds checks instead.
MODULES = ("ntukit._build.", "ntukit._store.lists.select", "ntukit._store.shard", "pickletools")

if __name__ == "__main__":
    for each in gc.get_objects():
        if type(each) is types.FunctionType and str(each.__module__).startswith(MODULES):
            known = getattr(sys.modules[each.__module__], each.__name__, None)
            if not hasattr(known, "py_func") and "<locals>" not in each.__qualname__:
                atheris.instrument_func(each)
    warnings.simplefilter("ignore")
    parse, seeds = PARSERS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            parse(seed)  # Compiles its kernels.
            Path(corpus, str(number)).write_bytes(seed)
        limits = ["-rss_limit_mb=1500", "-malloc_limit_mb=512", "-timeout=10"]
        atheris.Setup([sys.argv[0], corpus, *limits, *sys.argv[2:]], atheris.instrument_func(parse))
        atheris.Fuzz()
