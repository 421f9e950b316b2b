import numpy as np
import pytest
import torch

from ntukit import VideoAccuracy

from helpers import name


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
    for rows in torch.from_numpy(rng.permutation(900)).split(7):
        pieces(logits[rows], video[rows])
    assert torch.equal(whole._sums, pieces._sums)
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
