"""This checkout beside the last release, taken from git, each in a process of its own."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import on_cores, ratios, spread, table, take_turns
from benchmarks.workspace import Workspace

RELEASE = "583a630"
ROOT = Path(__file__).parents[2]
_OLDEST = ROOT / ".venv-oldest" / "bin" / "python"  # `make test-oldest` sets it up.


def _released(work: Workspace) -> Path:
    folder = work.folder / RELEASE
    if not folder.exists():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "ntukit"])
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


@contextlib.contextmanager
def _contender(python: object, code: Path, store: Path) -> Iterator[subprocess.Popen[str]]:
    command = [str(python), str(Path(__file__).with_name("contender.py")), str(store)]
    env, pipe = {**os.environ, "PYTHONPATH": str(code)}, subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as process:
        yield process


def _ask(process: subprocess.Popen[str], kind: str) -> float:
    assert process.stdin
    assert process.stdout
    print(kind, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def release(work: Workspace) -> None:
    stacks: dict[str, tuple[object, Path]] = {
        f"release {RELEASE}": (sys.executable, _released(work)),
        "this checkout": (sys.executable, ROOT),
    }
    if _OLDEST.exists():
        stacks["this checkout, oldest stack"] = _OLDEST, ROOT
    rows = []
    with on_cores(1), contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(_contender(*each, work.store.path))
            for name, each in stacks.items()
        }
        for kind in ("shuffled", "evaluation order"):
            runs = {name: functools.partial(_ask, each, kind) for name, each in processes.items()}
            take_turns(runs, 1)  # Compiles the kernels.
            rates = take_turns(runs, work.rounds)
            base = rates[f"release {RELEASE}"]
            rows += [[kind, k, spread(v), spread(ratios(v, base), 2)] for k, v in rates.items()]
    table("One core, beside the release", ["", "", "clips a second", "times the release"], rows)
