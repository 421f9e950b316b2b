import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from ntukit import NTUDataModule, VideoAccuracy

from helpers import name
from recorder import QUIET, make_recorder


def test_scored_and_all_videos_by_hand():
    videos = [name(1, 1), name(2, 1), name(1, 2), name(2, 2), name(1, 7)]
    metric = VideoAccuracy(videos, 7)
    rest = [0.01] * 5
    # Video 0 is right by the sum, though two clips of three vote against it. Video 3 has only
    # padding, video 1 is second best, and video 4 is last.
    clips = [[0.9, 0.05, *rest], [0.4, 0.55, *rest], [0.4, 0.55, *rest], [0.15, 0.8, *rest]]
    clips += [[0.15, 0.8, *rest], [0.15, 0.8, *rest], [0.16] * 6 + [0.04]]
    video = torch.tensor([0, 0, 0, 1, 2, 3, 4])
    metric.update(torch.tensor(clips).log(), video, video != 3)
    found = metric.compute()
    expected = {"scored": 4, "top1": 2 / 4, "top5": 3 / 4, "top1_all": 2 / 5, "top5_all": 3 / 5}
    assert {key: found[key].item() for key in expected} == pytest.approx(expected)
    np.testing.assert_array_equal(found["per_class"], [0.5, 1, *[np.nan] * 4, 0])
    np.testing.assert_array_equal(found["per_class_all"], [0.5, 0.5, *[np.nan] * 4, 0])
    assert metric.confusion().nonzero().tolist() == [[0, 0], [0, 1], [1, 1], [6, 0]]
    assert list(metric.scores()) == videos[:3] + videos[4:]
    np.testing.assert_allclose(metric.scores()[videos[0]], [1.7, 1.15, *[0.03] * 5], rtol=1e-5)


def test_it_matches_plain_numpy_in_any_order():
    rng = np.random.default_rng(0)
    labels, video = rng.integers(20, size=50), torch.from_numpy(rng.integers(50, size=900))
    logits = torch.from_numpy(rng.normal(0, 4, (900, 20))).half()
    sums = np.zeros((50, 20))
    np.add.at(sums, video, logits.double().softmax(1).numpy())
    names = [name(i + 1, label + 1) for i, label in enumerate(labels)]
    whole, pieces = VideoAccuracy(names, 20), VideoAccuracy(names, 20)
    whole.update(logits, video)
    for rows in torch.from_numpy(rng.permutation(900)).split(2):
        pieces(logits[rows], video[rows])
    assert all(torch.equal(row, pieces.scores()[key]) for key, row in whole.scores().items())
    confusion = np.zeros((20, 20), int)
    np.add.at(confusion, (labels, sums.argmax(1)), 1)
    np.testing.assert_array_equal(whole.confusion(), confusion)
    assert not VideoAccuracy(names, 20).confusion().any()
    assert whole.compute()["top1"] == pytest.approx((sums.argmax(1) == labels).mean())
    assert whole.compute()["top5"] == pytest.approx(
        (sums.argsort(1)[:, -5:] == labels[:, None]).any(1).mean()
    )


def test_wrong_shapes_and_nan_are_errors():
    with pytest.raises(ValueError, match="num_classes=60"):
        VideoAccuracy([name(1, 61)], 60)
    metric = VideoAccuracy([name()], 3)
    with pytest.raises(ValueError, match=r"logits.shape=\(1, 4\)"):
        metric.update(torch.zeros(1, 4), torch.tensor([0]))
    metric.update(torch.full((1, 3), torch.nan), torch.tensor([0]))
    with pytest.raises(ValueError, match="NaN"):
        metric.compute()


def test_a_call_gives_the_batchs_own_result_and_keeps_only_its_videos():
    metric = VideoAccuracy([name(1, action) for action in range(1, 121)] * 400, 120)
    metric(torch.eye(120)[[5, 5]], torch.tensor([0, 5]))
    found = metric(torch.eye(120)[[7]], torch.tensor([7]))
    assert (found["top1"], found["scored"], found["top1_all"]) == (1, 1, 1 / 48_000)
    sent = []
    metric.sync(lambda rows, group: sent.append(rows) or [rows], distributed_available=lambda: True)
    assert [tuple(rows.shape) for rows in sent] == [(3, 123)]
    metric.unsync()
    assert metric.compute()["top1"] == pytest.approx(2 / 3)


def test_on_the_cpu_it_needs_no_cpu_back_end(monkeypatch):
    def all_gather_object(gathered, rows, group):
        gathered[:] = rows, rows + torch.eye(rows.shape[1], dtype=torch.int64)[0]

    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 2)
    monkeypatch.setattr(torch.distributed, "all_gather_object", all_gather_object)
    metric = VideoAccuracy([name(1, 1), name(1, 2)], 2, distributed_available_fn=lambda: True)
    metric.update(torch.eye(2)[:1], torch.tensor([0]))
    assert (metric.compute()["scored"], metric.confusion().tolist()) == (2, [[1, 0], [1, 0]])


def test_validate_and_then_fit(store, config):
    data, model = NTUDataModule(store.path, config, validate_on_test=True), make_recorder()
    model.metric, results = data.video_accuracy("val"), []

    def add(batch):
        model.metric(torch.eye(60)[batch["label"]], batch["video"], batch["valid"])

    model.validation_step = add
    model.on_validation_epoch_end = lambda: (
        results.append(model.metric.compute()),
        model.metric.reset(),
    )
    trainer = pl.Trainer(max_epochs=1, enable_checkpointing=False, **QUIET)
    trainer.validate(model, data, verbose=False)
    trainer.fit(model, data)
    assert [(each["top1"], each["scored"]) for each in results] == [(1, 4)] * 2


def test_indices_follow_the_logits_and_int64_is_added_on_the_cpu_alone(monkeypatch):
    """The meta device stands in for a GPU."""
    monkeypatch.setattr(torch.Tensor, "index_add_", None)
    metric = VideoAccuracy([name(1, 1), name(1, 2)], 3).to("meta")
    metric.update(torch.zeros(2, 3, device="meta"), torch.arange(2), torch.ones(2, dtype=bool))
    assert [rows.device.type for rows in metric.metric_state["_rows"]] == ["meta"]


def test_a_batch_of_a_longer_side_is_refused():
    metric = VideoAccuracy([name()], 3)
    metric.update(torch.zeros(1, 3), torch.tensor([1]))
    with pytest.raises(ValueError, match=r"another side: use data\.video_accuracy"):
        metric.compute()
