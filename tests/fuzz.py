"""Fuzz one parser with atheris: `python tests/fuzz.py png -max_total_time=180`."""

import sys
import tempfile
import warnings
from pathlib import Path

import atheris

if __name__ == "__main__":
    # Kernels cannot be instrumented, so theirs run with Numba's bounds checks instead.
    plain = ["npy", "unpickle", "table", "ply", "msr_bin", "contents"]
    modules = [f"ntukit._sources.{each}" for each in plain]
    modules += ["ntukit._store.lists", "ntukit._store.shard", "ntukit._core.text", "pickletools"]
    with atheris.instrument_imports(include=modules):
        for module in modules:
            __import__(module)
    from parsers import PARSERS

    warnings.simplefilter("ignore")
    parse, seeds = PARSERS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            parse(seed)  # Compiles its kernels.
            Path(corpus, str(number)).write_bytes(seed)
        limits = ["-rss_limit_mb=1500", "-malloc_limit_mb=512", "-timeout=10"]
        atheris.Setup([sys.argv[0], corpus, *limits, *sys.argv[2:]], atheris.instrument_func(parse))
        atheris.Fuzz()
