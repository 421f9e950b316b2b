"""A Triton kernel is used only if it passes its trial, and it compiles for real GPUs."""

import importlib.machinery
import os
import subprocess
import sys
import types
import warnings

import pytest
import torch

from ntukit.ops import _dispatch, _numba, _plain

NAMES = ["farthest_points", "ball_query", "nearest"]
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _no_trial_yet():
    _dispatch.on_gpu.cache_clear()
    yield
    _dispatch.on_gpu.cache_clear()


def pretend(monkeypatch, name, operator):
    triton = types.SimpleNamespace(__spec__=importlib.machinery.ModuleSpec("triton", None))
    monkeypatch.setitem(sys.modules, "triton", triton)
    monkeypatch.setitem(
        sys.modules, "ntukit.ops._triton", types.SimpleNamespace(**{name: operator})
    )


def chosen_twice(name, device=CPU):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (operator,) = {_dispatch.on_gpu(name, device) for _ in range(2)}
    return operator, [str(each.message) for each in caught if "Triton" in str(each.message)]


@pytest.mark.parametrize("name", NAMES)
def test_a_right_kernel_is_used_and_its_trial_draws_no_random_number(monkeypatch, name):
    pretend(monkeypatch, name, getattr(_numba, name))
    before = torch.get_rng_state()
    assert chosen_twice(name) == (getattr(_numba, name), [])
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("fault", ["the second frame", "the last tile", "an error"])
def test_a_wrong_kernel_gives_one_warning_and_plain_torch(monkeypatch, name, fault):
    def wrong(points, *rest):
        if fault == "an error":
            raise RuntimeError("no C compiler")
        seen = points[[0, 0]] if fault == "the second frame" else points[:, :2304]
        return getattr(_numba, name)(seen, *rest)

    pretend(monkeypatch, name, wrong)
    operator, (message,) = chosen_twice(name)
    assert operator is getattr(_plain, name)
    assert ("no C compiler" if fault == "an error" else "gave a wrong result") in message


def test_without_triton_it_is_plain_torch_in_silence(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert chosen_twice("nearest") == (_plain.nearest, [])


def test_other_devices_get_plain_torch():
    assert _dispatch._for_device("nearest", torch.device("xla")) is _plain.nearest


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.triton), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_the_real_kernels_pass_their_trials(name, device):
    operator, messages = chosen_twice(name, torch.device(device))
    assert (operator.__module__, messages) == ("ntukit.ops._triton", [])


COMPILE = """
import sys, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from ntukit.ops import _triton as ours

pointers = dict(axes="*fp32", nearest="*fp32", centres="*fp32", out="*i64")
kinds = dict(pointers, limit="fp32", tile="constexpr")
for kernel, options in [
    (ours.farthest_kernel, ours.FRAME_OPTIONS),
    (ours.ball_kernel, ours.CENTRE_OPTIONS),
    (ours.nearest_kernel, ours.CENTRE_OPTIONS),
]:
    options, signature = dict(options), {key: kinds.get(key, "i32") for key in kernel.arg_names}
    assert [each.name for each in kernel.params if each.is_constexpr] == ["tile"]
    source = ASTSource(kernel, signature, {"tile": options.pop("tile")})
    code = triton.compile(source, GPUTarget("cuda", int(sys.argv[1]), 32), options).asm
    print(code["cubin"][1:4].decode(), "fma." in code["ptx"], "mul.rn" in code["ptx"])
"""


@pytest.mark.triton
@pytest.mark.parametrize("capability", [75, 86, 90])
def test_the_kernels_compile_for_a_gpu_without_fused_arithmetic(capability, tmp_path):
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COMPILE, str(capability)]
    assert subprocess.check_output(command, env=env, text=True) == "ELF False True\n" * 3
