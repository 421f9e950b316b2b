"""What programs did with release 1.0, beyond calling it: subclasses, attributes and imports."""

import pytest
import torch

import ntukit

from helpers import name

VIDEOS = [name(1, 1), name(1, 2)]
needs_lightning = pytest.mark.needs("pytorch_lightning")


@needs_lightning
def test_calling_a_subclass_of_the_metric_uses_its_update_and_its_compute():
    class Top1(ntukit.VideoAccuracy):
        def update(self, logits, batch):
            super().update(logits, batch["video"])

        def compute(self):
            return super().compute()["top1"]

    metric, says_0 = Top1(VIDEOS, 3), torch.eye(3)[:1]
    found = [metric(says_0, {"video": torch.tensor([video])}) for video in (0, 1, 1, 0)]
    assert (found, metric.compute()) == ([1, 0, 0, 1], 0.5)


@needs_lightning
def test_the_state_of_a_persistent_metric_loads():
    sums = torch.tensor([[0, 5, 0], [0, 5, 0]])
    saved = {"0._sums": sums, "0._clips": torch.tensor([1, 1]), "0._not_finite": torch.tensor(0)}
    model = torch.nn.Sequential(ntukit.VideoAccuracy(VIDEOS, 3))
    model.load_state_dict(saved)
    assert model[0].confusion().nonzero().tolist() == [[0, 1], [1, 1]]
