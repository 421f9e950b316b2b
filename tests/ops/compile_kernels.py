"""Compile each operator's kernel for a GPU that is not there: `compile_kernels.py 8.6 9.0`.

The operators are called as in training, so Triton chooses what it would choose on that GPU. Only
its driver is a stand-in. The compiled files land in `TRITON_CACHE_DIR`.
"""

import contextlib
import sys
from unittest import mock

import torch
import triton

from ntukit.ops import _triton


class NoGpuError(Exception):
    """The kernel is compiled, and would now be loaded."""


class Driver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability  # Triton keeps its compiled kernels by device.

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        if triton.__version__.startswith("2."):
            return "cuda", self.capability
        return triton.backends.compiler.GPUTarget("cuda", self.capability, 32)

    @property
    def utils(self):
        raise NoGpuError

    launcher_cls = utils


def stand_in_for_the_gpu(major, minor):
    driver = Driver(10 * major + minor)
    if not triton.__version__.startswith("2."):
        triton.runtime.driver.set_active(driver)
    elif triton.__version__.startswith("2.3"):
        triton.runtime.driver._obj = driver
        mock.patch("triton.compiler.backends.cuda.make_stub", side_effect=NoGpuError).start()
    else:
        torch.cuda.current_device = torch.cuda.set_device = lambda *_: 0
        torch.cuda.get_device_capability = lambda _: (major, minor)
        triton.runtime.jit.get_cuda_stream = driver.get_current_stream
        triton.JITFunction._conclude_device_type = lambda *_: "cuda"
        mock.patch("triton.compiler.compiler.make_stub", side_effect=NoGpuError).start()


points = torch.rand(2, 100, 3)
for capability in sys.argv[1:]:
    stand_in_for_the_gpu(*map(int, capability.split(".")))
    with contextlib.suppress(NoGpuError):
        _triton.farthest_points(points, 9)
    with contextlib.suppress(NoGpuError):
        _triton.ball_query(points, points[:, :5], 0.2, 40)
    with contextlib.suppress(NoGpuError):
        _triton.nearest(points, points[:, :5], 3)
