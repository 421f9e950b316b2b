"""Batches as tensors, in pinned memory if that is wanted."""

from __future__ import annotations

from typing import Any

import torch

from ntukit._core.arrays import Array
from ntukit._loading.batches import Memory
from ntukit._sampling.pipeline import Output


class Tensors(Memory):
    """Tensors over NumPy's memory, because NumPy asks for huge pages and torch does not."""

    def adopt(self, array: Array) -> Any:
        return torch.from_numpy(array)


class PinnedTensors(Tensors):
    def __init__(self, device: int | None) -> None:
        self._device = torch.cuda.current_device() if device is None else device

    def empty(self, output: Output) -> tuple[Any, Array]:
        with torch.cuda.device(self._device):
            dtype = getattr(torch, output.dtype)
            tensor = torch.empty(output.shape, dtype=dtype, device="cpu", pin_memory=True)
        return tensor, tensor.numpy()

    def adopt(self, array: Array) -> Any:
        with torch.cuda.device(self._device):  # A new thread starts on GPU 0.
            return torch.from_numpy(array).pin_memory()


def should_pin(pin_memory: bool | None) -> bool:
    """None pins once the user has initialised CUDA. Even asking for a GPU can spoil a fork."""
    if pin_memory is None:
        return bool(torch.cuda.is_initialized())
    return pin_memory and torch.cuda.is_available()


def tensors(pin: bool, device: int | None = None) -> Tensors:
    return PinnedTensors(device) if pin else Tensors()
