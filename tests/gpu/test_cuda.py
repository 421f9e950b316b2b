"""Pinned batches and the metric on a real GPU. `tests/ops` has the operators' tests for one."""

import pytest
import torch

import ntukit

from helpers import digest

pytestmark = [pytest.mark.gpu, pytest.mark.needs("pytorch_lightning")]


@pytest.mark.parametrize("way", [{"num_threads": 0}, {"num_threads": 2}, {"num_workers": 1}])
def test_batches_are_pinned_once_cuda_is_in_use_and_arrive_whole(store, config, way):
    torch.cuda.init()
    plain = ntukit.NTUDataModule(store.path, config, batch_size=3, pin_memory=False)
    data, moved = ntukit.NTUDataModule(store.path, config, batch_size=3, **way), []
    for batch in data.train_dataloader():
        assert all(value.is_pinned() for value in batch.values())
        moved.append({key: value.cuda(non_blocking=True) for key, value in batch.items()})
    data.teardown()
    back = [{key: value.cpu() for key, value in batch.items()} for batch in moved]
    assert digest(back) == digest(plain.train_dataloader())


def test_the_dataloader_pins_a_drop_in_class(store):
    dataset = ntukit.compat.pstnet.NTU60Subject(store, None, 4, num_points=32)
    assert all(
        each.is_pinned() for each in next(iter(ntukit.DataLoader(dataset, 3, pin_memory=True)))
    )


@pytest.mark.parametrize("metric_device", ["cpu", "cuda"])
def test_the_metric_takes_logits_from_a_gpu(store, config, metric_device):
    data = ntukit.NTUDataModule(store.path, config)
    expected, found = data.video_accuracy("test"), data.video_accuracy("test").to(metric_device)
    torch.manual_seed(0)
    for batch in data.test_dataloader():
        logits = torch.randn(len(batch["video"]), 60).half()
        expected.update(logits, batch["video"], batch["valid"])
        found(logits.cuda(), batch["video"].cuda(), batch["valid"].cuda())
    assert torch.equal(found.confusion(), expected.confusion())
    for key, value in found.compute().items():
        torch.testing.assert_close(value, expected.compute()[key].to(metric_device), equal_nan=True)
