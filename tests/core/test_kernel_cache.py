"""No process gets another's code or old code, and a bad cache costs only a compile."""

import os
import shutil
import subprocess
import sys

import pytest

from ntukit._store.codec.zstd import CHUNK_BYTES

from helpers import ROOT

KERNELS = """
from ntukit._jit.jit import kernel
from ntukit._store.codec.zstd import CHUNK_BYTES

@kernel
def inner(x):
    return x * CHUNK_BYTES

@kernel
def outer(x):
    return inner(x)
"""
RUN = """
import sys, kernels
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    result = kernels.outer(eval(sys.argv[1]))
print(result, bool(compiles.buffer))
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)

    def start(value, before="", **env):
        env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), **env}
        command = [sys.executable, "-c", before + RUN, repr(value)]
        return subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    return start


def outcome(process):
    """The kernel's result, and whether it was compiled."""
    result, compiled = process.communicate()[0].split()
    return float(result) / CHUNK_BYTES, compiled == "True"


def test_signatures_and_cpus_that_compile_at_once_keep_their_own_code(start):
    jobs = [(3, {}), (0.5, {}), (3, {"NUMBA_CPU_NAME": "generic"})]
    for compiles in (True, False):
        started = [start(value, **env) for value, env in jobs]
        assert list(map(outcome, started)) == [(value, compiles) for value, _ in jobs]


def test_a_file_that_is_empty_cut_short_or_anothers_costs_a_compile(start, tmp_path):
    assert [outcome(start(value)) for value in (3, 0.5)] == [(3, True), (0.5, True)]
    outer, inner = (sorted(tmp_path.rglob(f"{name}*.nbc")) for name in ("outer", "inner"))
    for path, content in zip(outer, [path.read_bytes() for path in outer[::-1]]):
        path.write_bytes(content)
    inner[0].write_bytes(b"")
    inner[1].write_bytes(inner[1].read_bytes()[:-9])
    assert [outcome(start(value)) for value in (3, 0.5, 3)] == [(3, True), (0.5, True), (3, False)]


@pytest.mark.needs("resource")
def test_a_full_quota_costs_a_compile_and_leaves_no_file(start, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    assert outcome(start(3, limit)) == (3, True)
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_an_edit_to_a_module_without_kernels_compiles_anew(start, tmp_path):
    shutil.copytree(ROOT / "ntukit", tmp_path / "ntukit", ignore=shutil.ignore_patterns("*.nbc"))
    assert outcome(start(3)) == (3, True)
    with (tmp_path / "ntukit/_store/codec/zstd.py").open("a") as module:
        module.write("CHUNK_BYTES *= 2\n")
    assert outcome(start(3)) == (6, True)


@pytest.mark.parametrize("command", ["bench", "preprocess"])
def test_numba_disable_jit_is_named(store, source, tmp_path, command):
    arguments = {
        "bench": [store.path, "--frames-per-clip=4"],
        "preprocess": [source, "--out", tmp_path / "new", "--workers=1"],
    }
    result = subprocess.run(
        [sys.executable, "-m", "ntukit", command, *arguments[command]],
        env={**os.environ, "NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "NUMBA_DISABLE_JIT" in result.stderr
    assert "Traceback" not in result.stderr
