"""`VideoAccuracy`: accuracy per video, as the papers report it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from ntukit._core import options
from ntukit._datasets.known import labels_of

# Probabilities are summed as integers, so that neither ranks nor order can change a result.
# This leaves room for 32,767 clips a video.
_ONE = 2**48


class VideoAccuracy(Metric):
    """Sums the softmax of each video's clips, and scores the video by the sum.

    >>> metric = VideoAccuracy(data.split.test, data.num_classes)
    >>> metric.update(model(batch["points"]), batch["video"], batch["valid"])
    >>> metric.compute()["top1"]

    Args:
        videos: The names on the side being scored, in the order that `batch["video"]` counts.
        num_classes: The width of the logits.
    """

    full_state_update = False
    higher_is_better = True
    is_differentiable = False
    _sums: Tensor
    _clips: Tensor
    _not_finite: Tensor

    def __init__(self, videos: Sequence[str], num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._videos = list(videos)
        self._labels = labels_of(videos if isinstance(videos, list) else self._videos)
        classes = options.integer("num_classes", num_classes, max(self._labels, default=0) + 1)
        shapes = {"_sums": (len(videos), classes), "_clips": (len(videos),), "_not_finite": ()}
        for name, shape in shapes.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, logits: Tensor, video: Tensor, valid: Tensor | None = None) -> None:
        """Add (B, classes) logits. `video` and `valid` are the batch's entries."""
        if logits.shape != (len(video), self._sums.shape[1]):
            rule = f"(clips, classes), here {(len(video), self._sums.shape[1])}"
            options.refuse("logits.shape", tuple(logits.shape), rule)
        weights = torch.ones_like(video) if valid is None else valid.to(video.dtype)
        probabilities = logits.detach().float().softmax(dim=1)
        self._not_finite += (probabilities.isnan().any(dim=1) * weights).sum()
        counts = (probabilities.nan_to_num() * _ONE).ceil().long()
        self._sums.index_add_(0, video, counts * weights[:, None])
        self._clips.index_add_(0, video, weights.long())

    def compute(self) -> dict[str, Tensor]:
        """`top1`, `top5` and `per_class` over the videos with a clip, as the papers do.

        With `_all` they are over all videos, and one without a clip counts as wrong. A class
        with no video is NaN. `scored` counts the videos with a clip. A tie goes to the lower label.
        """
        if self._not_finite:
            raise ValueError(f"The logits of {int(self._not_finite)} clips hold NaN or infinity.")
        labels = torch.tensor(self._labels, dtype=torch.int64, device=self._sums.device)
        classes = torch.arange(self._sums.shape[1], device=labels.device)
        own, scored = self._sums.gather(1, labels[:, None]), self._clips > 0
        ahead = (self._sums > own) | ((self._sums == own) & (classes < labels[:, None]))
        top1, top5 = ((ahead.sum(dim=1) < k) & scored for k in (1, 5))
        right = labels[top1].bincount(minlength=len(classes))
        results = {"scored": scored.sum()}
        for suffix, counted in (("", labels[scored]), ("_all", labels)):
            results["top1" + suffix] = top1.sum() / len(counted)
            results["top5" + suffix] = top5.sum() / len(counted)
            results["per_class" + suffix] = right / counted.bincount(minlength=len(classes))
        return results

    def scores(self) -> dict[str, Tensor]:
        """Each scored video's summed probabilities, by name. Under DDP, call it on every rank."""
        with self.sync_context(should_sync=self.sync_on_compute):
            sums, clips = self._sums.cpu().double() / _ONE, self._clips.tolist()
        scores: dict[str, Tensor] = {}
        for name, row, count in zip(self._videos, sums, clips):
            if count:
                scores[name] = scores.get(name, 0) + row
        return scores
