"""`DataWaitMonitor`: is the GPU starved?"""

from __future__ import annotations

import time
from typing import Any

import torch

from ntukit._lightning.bases import Callback


class DataWaitMonitor(Callback):
    """Logs `data_wait`: the share of an epoch's training time spent between steps, waiting.

    It works with any loader. A wait runs from the end of one step to the start of the next, so
    it includes what later callbacks do after a step, but never validation. CUDA is synchronised
    after each step, or the GPU's own work would count as waiting. A copy to the GPU runs on into
    the step, and counts as part of it. Of several ranks, the one that waits most is logged.

    Examples:
        >>> Trainer(callbacks=[DataWaitMonitor()]).fit(model, data)
    """

    def __init__(self) -> None:
        self._waited = self._worked = 0.0
        self._mark = time.perf_counter()

    @property
    def share(self) -> float:
        """The share on this rank, over the current or the last epoch."""
        return self._waited / ((self._waited + self._worked) or 1.0)

    def _lap(self) -> float:
        before, self._mark = self._mark, time.perf_counter()
        return self._mark - before

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._lap()  # A run that resumes within an epoch has no `on_train_epoch_start`.

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._waited = self._worked = 0.0
        self._lap()

    def on_train_batch_start(self, trainer: Any, pl_module: Any, *_: Any, **__: Any) -> None:
        self._waited += self._lap()

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any, **__: Any) -> None:
        if pl_module.device.type == "cuda":
            torch.cuda.synchronize(pl_module.device)
        self._worked += self._lap()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        self._lap()

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        pl_module.log("data_wait", self.share, prog_bar=True, sync_dist=True, reduce_fx="max")
