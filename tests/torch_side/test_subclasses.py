"""Users' subclasses of the public classes."""

import pytest
import torch

import ntukit
from ntukit.compat.pstnet import NTU60Subject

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


@pytest.mark.parametrize("shortened", ["sampler", "dataset", "drop-in"])
def test_a_subclass_with_a_smaller_length_has_only_those_items(store, config, shortened):
    def make(kind, cls, *arguments):
        methods = {"__len__": lambda self: 5} if kind == shortened else {}
        return type("Own", (cls,), methods)(*arguments)

    dataset = make(
        "dataset", ntukit.ClipDataset, make("sampler", ntukit.ClipSampler, store, config)
    )
    points = "points"
    if shortened == "drop-in":
        dataset, points = make("drop-in", NTU60Subject, store.path, None, 4, 2, 8, False), 0
    assert len(dataset) == len(list(iter(dataset))) == 5
    assert dataset[-1][points].tolist() == dataset[4][points].tolist()


def test_a_subclass_may_set_its_sampler_first(store, config):
    class Own(ntukit.ClipDataset):
        def __init__(self, sampler):
            self.sampler = sampler
            super().__init__(sampler)

    sampler = ntukit.ClipSampler(store, config)
    assert Own(sampler)[3]["points"].tolist() == sampler.sample(3).tolist()


@needs_lightning
def test_a_datamodules_class_names_follow_its_num_classes(store):
    class Ten(ntukit.NTUDataModule):
        num_classes = 10

    class Numbered(ntukit.NTUDataModule):
        @property
        def class_names(self):
            return list(range(self.num_classes))

    assert [len(cls(store.path).class_names) for cls in (Ten, Numbered)] == [10, 60]
