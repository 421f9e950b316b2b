"""`config=` and `transform=` on the drop-in classes, and the classes for pre-training on MSR."""

import inspect
import pickle
import warnings

import numpy as np
import pytest
import torch

import ntukit
from ntukit import ClipConfig, NtukitWarning
from ntukit.compat import mast_pre, p4transformer, pointcmp, pstnet

from helpers import build, video
from recordings import write_msr

MODULES = mast_pre, p4transformer, pointcmp, pstnet
CLASSES = [getattr(module, key) for module in MODULES for key in module.__all__]


@pytest.fixture(scope="module")
def msr(tmp_path_factory):
    folder = tmp_path_factory.mktemp("msr")
    for seed, key in enumerate(["a01_s01_e01", "a02_s02_e01", "a01_s07_e01"]):
        write_msr(folder / "in", key, video(seed, 12, 50, (240, 320)) // 6, ".bin")
    return build(folder / "store", folder / "in")


@pytest.fixture
def make(store, msr):
    def make(cls, **options):
        known = inspect.signature(cls.__init__).parameters
        usual = {"meta": None, "frames_per_clip": 4, "num_points": 16, "sub_clips": 2}
        usual = {key: value for key, value in usual.items() if key in known}
        return cls(store if "NTU" in cls.__name__ else msr, **{**usual, **options})

    return make


def doubled(clip, rng):
    return 2 * clip


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: f"{cls.__module__[14:]}.{cls.__name__}")
def test_every_class_takes_both_on_every_path(make, cls):
    config = {"normalize": "unit_ball", "num_points": 9}
    dataset = make(cls, train=False, config=config, transform=doubled)
    clip = np.asarray(dataset[1][0])
    assert (clip.shape[-2], dataset.num_points) == (9, 9)
    assert np.linalg.norm(clip, axis=-1).max() == pytest.approx(2, abs=1e-5)
    for kind in (ntukit.DataLoader, torch.utils.data.DataLoader):
        batch = next(iter(kind(pickle.loads(pickle.dumps(dataset)), 2)))
        np.testing.assert_array_equal(batch[0][1], clip)


def test_the_clips_are_the_samplers_with_that_config(make, store):
    changes = {"point_sampling": "farthest", "frame_step": 3, "depth_range_mm": (2900, 3100)}
    config = ClipConfig(frames_per_clip=4, num_points=16, **changes)
    dataset = make(mast_pre.NTU60Subject, train=False, config=changes)
    sampler = ntukit.ClipSampler(store, config, dataset.videos)
    np.testing.assert_array_equal(
        [item[0] for item in dataset], sampler.sample_batch(range(len(sampler)))
    )
    dataset.step_between_frames, dataset.num_points = 1, 5
    sampler = ntukit.ClipSampler(
        store, {**vars(config), "frame_step": 1, "num_points": 5}, dataset.videos
    )
    np.testing.assert_array_equal(dataset[-1][0], sampler.sample(len(sampler) - 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": {"normalise": "none"}}, "normalize"),
        ({"config": "pstnet"}, "a dict of ClipConfig's fields"),
        ({"config": {"num_views": 2}}, "no place for it"),
        ({"config": ClipConfig()}, "config.frames_per_clip=23.*4, as the class's arguments say"),
        ({"transform": 3}, "transform=3"),
    ],
)
def test_what_cannot_take_effect_is_refused(make, options, message):
    with pytest.raises(ValueError, match=message):
        make(pstnet.NTU60Subject, **options)


@pytest.mark.parametrize(
    ("cls", "steps", "starts", "kind"),
    [
        (mast_pre.ContrastiveLearningDataset, {}, [0, 2, 4], torch.Tensor),
        (pointcmp.CLRMSRSubject, {"step_between_frames": 1}, [0, 2, 4, 6, 8], np.ndarray),
    ],
)
def test_sub_clips_are_a_clips_frames_in_order(make, msr, cls, steps, starts, kind):
    dataset = make(cls, step_between_clips=2, train=False, **steps)
    config = ClipConfig.preset(
        "msr", frames_per_clip=4, num_points=16, clip_stride=2, frame_step=2 - len(steps)
    )
    assert dataset.index_map == [(0, start) for start in starts]
    clip, index = dataset[2]
    assert (type(clip), index) == (kind, 0)
    whole = ntukit.ClipSampler(msr, config, dataset.videos).sample(2)
    np.testing.assert_array_equal(clip, whole.reshape(2, 2, 16, 3))
    with pytest.raises(ValueError, match=r"sub_clips=3.*a divisor of the 4 frames"):
        make(cls, sub_clips=3)


def test_pointcmp_follows_its_list_and_does_not_split_for_fine_tuning(make, tmp_path):
    (tmp_path / "a.list").write_text("a02_s02_e01_sdepth 12\na01_s01_e01_sdepth 12\n")
    dataset = make(pointcmp.MSRAction3D, meta=tmp_path / "a.list", step_between_frames=3)
    assert (dataset[0][0].shape, dataset[0][1:], len(dataset)) == ((4, 16, 3), (1, 0), 6)


def test_a_list_with_all_classes_gives_no_warning(make):
    with warnings.catch_warnings():
        warnings.simplefilter("error", NtukitWarning)
        assert make(pstnet.MSRAction3D).num_classes == 2
