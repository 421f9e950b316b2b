"""`compat.compare` names each change that a paper may have made to its class, and nothing else."""

import re

import numpy as np
import pytest
import torch

from ntukit import compat
from ntukit.compat.p4transformer import NTU60Subject

from helpers import NTU, mostly_full, name, store_of
from own_classes import Own, scaled, unit_ball


def figure(seed, frames=14):
    """A leaning body whose arm rises."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices(NTU)
    x, y, lean = columns - rng.integers(150, 350), rows - 200, rng.uniform(-0.3, 0.3)
    depth = 2500 + 0.1 * x**2 + 0.02 * y**2 + rng.integers(0, 20, NTU)
    body = (abs(x - lean * y) < 12) & (abs(y) < 45)
    arms = [(abs(y + t * x / 8) < 5) & (x > 0) & (x < 50) for t in range(frames)]
    return np.array([depth * (body | arm) for arm in arms], np.uint16)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    names = [name(subject, action) for subject in (1, 2, 3) for action in (1, 2)]
    videos = {key: figure(seed) for seed, key in enumerate(names)}
    return store_of(tmp_path_factory.mktemp("compare"), videos).path


def differences(root, config=None, train=True, cls=Own, seed=0, **changes):
    np.random.seed(seed)
    ours = NTU60Subject(root, None, 4, 2, 512, train, config=config)
    return compat.compare(cls(root, **{"points": 512, "train": train, **changes}), ours)


def turned(axis, most):
    def augment(clip):
        angle, turn, (i, j) = np.random.uniform(-most, most), np.eye(3), np.delete(range(3), axis)
        turn[[i, j, i, j], [i, j, j, i]] = *[np.cos(angle)] * 2, np.sin(angle), -np.sin(angle)
        return scaled(clip) @ turn

    return augment


def jittered(clip):
    return scaled(clip) + np.random.normal(0, 0.01, clip.shape)


@pytest.mark.parametrize("seed", mostly_full(*range(4), quick=(0, 1)))
def test_a_true_match_raises_no_alarm(root, seed):
    assert differences(root, train=seed > 0, seed=seed) == []


@pytest.mark.parametrize(
    ("changes", "sentence"),
    mostly_full(
        ({"normalise": np.asarray}, "not normalised"),
        ({"augment": np.asarray}, "random scaling differs"),
        ({"augment": jittered}, "jitter"),
        ({"augment": turned(1, 0.3)}, "rotation about y differs"),
        ({"augment": turned(2, 0.2)}, "rotation about z differs"),
        ({"augment": lambda clip: scaled(clip) + np.random.uniform(-0.1, 0.1, 3)}, "random shift"),
        ({"stride": 1}, "start or step at other frames"),
        ({"step": 3}, "start or step at other frames"),
        quick=(0, 3, 7),
    ),
)
def test_the_setting_that_it_gives_removes_the_difference(root, changes, sentence):
    (found,) = (each for each in differences(root, **changes) if "The length" not in each)
    assert sentence in found
    assert differences(root, eval(re.search(r"config=(\{.*\})", found)[1]), **changes) == []


@pytest.mark.parametrize(
    ("changes", "config", "sentence"),
    [
        ({"normalise": np.asarray, "unit": 65.535}, {"normalize": "none"}, r"unit differs.* 0\.6"),
        ({"normalise": lambda clip: unit_ball(clip) * [1, -1, 1]}, None, r"\* \[1, -1, 1\]"),
        (
            {"normalise": lambda clip: unit_ball(clip)[..., [1, 2, 0]]},
            None,
            r"\[1, 2, 0\]\] \* \[1, 1",
        ),
        ({"augment": lambda clip: unit_ball(scaled(clip))}, None, "normalises after it augments"),
        ({"clouds": lambda video, at: video[at : at + 8 : 2][::-1]}, None, "other frames"),
        ({"draw": lambda cloud: cloud[np.random.choice(len(cloud), 512)]}, None, "come twice"),
        ({"subjects": (1, 3)}, None, "videos differ: 2 videos only in theirs, and 2 only in ours"),
        ({"points": 500}, None, r"float32 4 x 500 x 3.*Give num_points=500"),
    ],
)
def test_other_differences_are_named(root, changes, config, sentence):
    found = differences(root, config, **changes)
    assert [bool(re.search(sentence, each)) for each in found] == [True], found


def test_the_order_the_labels_and_the_form(root):
    class Changed(Own):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.labels = [label + 1 for label in self.labels]
            self.index_map.reverse()

        def __getitem__(self, item):
            return super().__getitem__(item)[:2]

    form, labels, order = differences(root, cls=Changed)
    assert "Their item is (float32 4 x 512 x 3, int), and ours is" in form
    assert f"{name(1, 1)} has 1 in theirs, and 0 in ours" in labels
    assert "another order" in order


def test_a_video_in_memory_is_known_although_the_class_padded_it(root):
    theirs, ours = Own(root, points=512), NTU60Subject(root, None, 4, 2, 512)
    videos = [list(theirs.video(index)) for index in range(len(theirs.videos))]
    theirs.videos, theirs.video = [*videos[:-1], videos[-1] * 2], videos.__getitem__
    assert compat.compare(theirs, ours) == []


def test_it_changes_neither_class_nor_any_generator(root):
    theirs, ours = Own(root, stride=1, normalise=np.asarray), NTU60Subject(root, None, 4, 2, 64)

    def state():
        return len(ours), ours._changes, np.random.get_state()[2], torch.get_rng_state().tolist()

    before = state()
    assert compat.compare(theirs, ours)
    assert state() == before
    with pytest.raises(ValueError, match=r"ours=.*one of the drop-in classes"):
        compat.compare(ours, theirs)
