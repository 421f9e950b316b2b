"""The videos behind the pins of releases, and batches in the form that those pins hold."""

import numpy as np
import torch

import ntukit

from helpers import clips_of, name


def frames(number):
    """Made by a formula, so that they are the same under any NumPy. Frame 2 is empty."""
    t, row, column = np.indices((7 + number * 5 % 11, 24, 32))
    depth = 900 + 40 * number + 7 * t + (row * 131 + column * 71 + t) ** 2 % 97
    return np.where(((row + column + t) % 5 > 0) & (t != 2), depth, 0).astype(np.uint16)


def videos():
    names = [name(subject, action) for subject in (1, 2, 3, 4) for action in (1, 2, 3)]
    return {key: frames(number) for number, key in enumerate(names)}


def summary(batch):
    """A batch's clips, and the last point of each."""
    return [[list(clip) for clip in clips_of(batch)], batch["points"][:, -1, -1].tolist()]


def assert_same_batches(found, expected):
    assert [clips for clips, _ in found] == [clips for clips, _ in expected]
    for (_, points), (_, expected_points) in zip(found, expected):
        np.testing.assert_allclose(points, expected_points, atol=2e-5)


def fit_and_summarise(data, **options):
    from recorder import fit, make_recorder

    model, batches = make_recorder(), []
    model.on_train_batch_start = lambda batch, _: batches.append(summary(batch))
    fit(data, model=model, **options)
    return batches


def value_objects():
    """One of each class that a checkpoint may hold, since release 1.1."""
    camera, tubes = ntukit.Camera(fx=60, fy=61, cx=32, cy=24), ntukit.Tubes(anchors=2)
    config = ntukit.ClipConfig(camera=camera, tubes=tubes, extras=("frames",))
    return [camera, tubes, config, ntukit.split(videos(), val_subjects=[4])]


class DrawsAtOnce:
    def __iter__(self):
        return iter(torch.randperm(9).view(3, 3).tolist())


def shuffled_loader(store, kind):
    """Each kind has three batches in a pass."""
    config = {"frames_per_clip": 3, "num_points": 6}
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(store, config, train=True, seed=7))
    shuffle = {"batch_size": 4, "shuffle": True}
    arguments = {
        "plain": shuffle,
        "window": {**shuffle, "window_videos": 2},
        "generator": {**shuffle, "generator": torch.Generator().manual_seed(3)},
        "persistent": {**shuffle, "num_workers": 1, "persistent_workers": True},
        "own sampler": {"batch_sampler": DrawsAtOnce()},
    }
    return ntukit.DataLoader(dataset, **arguments[kind])
