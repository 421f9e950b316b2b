"""A stand-in for the parts of CUDA that pinning uses."""

import contextlib
import threading

import torch


class _Current(threading.local):
    device = 0  # as in every new thread


class FakeCuda:
    def __init__(self, monkeypatch):
        self.initialised, self.touched, self.current = False, False, _Current()
        self._pinned, empty = [], torch.empty

        def pinned_empty(*shape, pin_memory=False, **options):
            tensor = empty(*shape, **options)
            return self._pin(tensor) if pin_memory else tensor

        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: self.initialised)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: self._touch(True))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: self._touch(self.current.device))
        monkeypatch.setattr(torch.cuda, "device", self._select)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: self._pin(tensor))
        monkeypatch.setattr(torch, "empty", pinned_empty)

    def _touch(self, result):
        self.touched = True
        return result

    @contextlib.contextmanager
    def _select(self, device):
        before, self.current.device = self.current.device, device
        yield
        self.current.device = before

    def _pin(self, tensor):
        self._pinned.append((tensor, self.current.device))
        return self._touch(tensor)

    def devices_of(self, tensors):
        """The devices under which these tensors were pinned, with None for one that was not."""
        devices = {tensor.data_ptr(): device for tensor, device in self._pinned}
        return {devices.get(tensor.data_ptr()) for tensor in tensors}
