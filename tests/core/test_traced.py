"""Traced functions beside NumPy, and how kernels compile."""

import operator
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from ntukit._jit import lanes
from ntukit._jit.traced import blocks, index, store_chosen, traced

RNG = np.random.default_rng(0)


def apply(function, out_dtype, *arrays, count=16, widens=1):
    """A function of lanes, over whole arrays."""

    @traced()
    def loop(inputs, out):
        for at, some in blocks(inputs[0].size, count):
            out.store(widens * at, function(*(each.load(at, some) for each in inputs)))

    out = np.empty(widens * len(arrays[0]), out_dtype)
    loop(arrays, out)
    return out


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64])
def test_integers_behave_as_in_numpy(dtype):
    def formula(a, b, where):
        return where(a < b, (a * b + 3) >> 2, 5 - ~a ^ -b << 1) | a & 9

    a, b = (np.frombuffer(RNG.bytes(37 * 8), dtype)[:37].copy() for _ in range(2))
    found = apply(lambda a, b: formula(a, b, lanes.where), dtype, a, b)
    np.testing.assert_array_equal(found, formula(a, b, np.where))


def test_floats_behave_as_in_numpy():
    def formula(a, b, module):
        return module.floor(a / b) - module.sqrt(module.maximum(a, 0.25)) * -b

    a, b = RNG.normal(size=(2, 37)).astype(np.float32)
    found = apply(lambda a, b: formula(a, b, lanes), np.float32, a, b)
    np.testing.assert_array_equal(found, formula(a, b, np))


@pytest.mark.parametrize(("dtype", "count"), [(np.uint16, 16), (np.uint32, 8), (np.int64, 16)])
def test_running_sums(dtype, count):
    values = RNG.integers(0, 60_000, (3, count)).astype(dtype)
    found = apply(lanes.running_sum, dtype, values.ravel(), count=count)
    np.testing.assert_array_equal(found, values.cumsum(axis=1, dtype=dtype).ravel())


@pytest.mark.parametrize(("function", "ways"), [(lanes.interleave, 3), (lanes.interleave_four, 4)])
def test_interleaving(function, ways):
    rows = RNG.integers(0, 60_000, (ways, 37)).astype(np.uint16)
    np.testing.assert_array_equal(apply(function, np.uint16, *rows, widens=ways), rows.T.ravel())


def test_the_chosen_values_are_stored_first():
    @traced(np.int64)
    def odd_ones(values, out):
        return store_chosen(out, index(0), values.load(0, 8), values.load(0, 8) & 1 == 1)

    for values in RNG.integers(0, 99, (50, 8)).astype(np.uint32):
        out = np.empty(8, np.uint32)
        assert out[: odd_ones(values, out)].tolist() == values[values % 2 == 1].tolist()


@pytest.mark.parametrize(
    ("mistake", "cause"), [(operator.add, "do not go with"), (lambda a, _: a or a, "unknown while")]
)
def test_mistakes_are_refused_while_tracing(mistake, cause):
    with pytest.raises(Exception, match=cause):
        apply(mistake, np.uint8, np.zeros(4, np.uint8), np.zeros(4, np.int8))


@pytest.mark.parametrize("at", [-1, 3])
def test_bounds_checks_reach_into_traced_functions(at):
    @traced(np.float64, apart=True)
    def pair_at(values, at):
        return lanes.reduce(values.load(at, 2))

    checked = numba.njit(lambda values, at: pair_at(values, at), boundscheck=True)
    assert checked(np.arange(4.0), 2) == 5
    with pytest.raises(IndexError):
        checked(np.arange(4.0), at)


@pytest.mark.skipif(os.name != "posix", reason="needs a terminal")
def test_a_terminal_is_told_of_compiling_and_only_then(tmp_path):
    def run(stderr):
        code = "from ntukit._core.random import make_keys; make_keys(1)"
        env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / str(stderr))}
        return subprocess.run([sys.executable, "-c", code], env=env, stderr=stderr, check=True)

    assert run(subprocess.PIPE).stderr == b""
    reader, terminal = os.openpty()
    for _ in range(2):
        run(terminal)
    told = os.read(reader, 9999).decode()
    for descriptor in (reader, terminal):
        os.close(descriptor)
    assert (told.count("is compiling"), told.count("happens once")) == (1, 1)
