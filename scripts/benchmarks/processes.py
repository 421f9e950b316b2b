"""Contenders in processes of their own: another release, another Python, or fewer instructions."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

ROOT = Path(__file__).parents[2]
NATIVE, AVX2 = "native", "AVX2"
CPUS: dict[str, dict[str, str]] = {NATIVE: {}}  # each with the variables that select it
if platform.machine() == "x86_64":
    CPUS[AVX2] = {
        "NUMBA_CPU_NAME": "x86-64-v3",
        "NUMBA_CPU_FEATURES": "+avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
    }


def environment(code: Path, cpu: str) -> Mapping[str, str]:
    path = os.pathsep.join([str(code), str(ROOT / "scripts")])
    return {**os.environ, **CPUS[cpu], "PYTHONPATH": path, "OMP_NUM_THREADS": "1"}


@contextlib.contextmanager
def contender(
    code: Path = ROOT, cpu: str = NATIVE, python: object = sys.executable
) -> Iterator[Callable[..., float]]:
    """A function that has `contender.py` make one measurement on a store."""
    command, pipe = [str(python), str(Path(__file__).with_name("contender.py"))], subprocess.PIPE
    env = environment(code, cpu)
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as process:

        def measure(kind: str, store: Path, **config: object) -> float:
            assert process.stdout
            print(kind, store, json.dumps(config), sep="\t", file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield measure
