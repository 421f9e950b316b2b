import dataclasses
import json

import numpy as np
import pytest

import ntukit
from ntukit import Camera, ClipConfig


@pytest.mark.parametrize(
    ("option", "value", "rule"),
    [
        ("frames_per_clip", 0, "an integer from 1"),
        ("frame_step", 2.0, "an integer"),
        ("clip_stride", True, "an integer"),
        ("num_points", "2048", "an integer"),
        ("camera", "realsense", "'pstnet', 'kinect'"),
        ("camera", {"f": 1}, "a mapping of fx"),
        ("normalize", True, "one of 'unit_ball'"),
        ("scale_range", (1.1, 0.9), "0 < low <= high"),
        ("scale_range", 1.1, "None or (low, high)"),
        ("short_videos", "pad", "one of 'drop'"),
        ("clips_per_video", 0, "an integer from 1"),
        ("point_sampling", "fps", "'farthest'"),
        ("max_yaw_rad", -1, "at least 0"),
        ("jitter_sd", float("nan"), "a finite number"),
        ("jitter_cap", 0, "above 0"),
        ("num_views", 3, "from 1 to 2"),
    ],
)
def test_a_bad_option_is_named_with_its_value_and_rule(option, value, rule):
    with pytest.raises(ValueError, match=f"^{option}=") as caught:
        ClipConfig(**{option: value})
    assert repr(value) in str(caught.value)
    assert rule in str(caught.value)


def test_options_that_contradict_each_other_are_refused():
    with pytest.raises(ValueError, match="clips_per_video=3"):
        ClipConfig(frame_sampling="segments", clips_per_video=3)


def test_a_config_is_frozen_and_holds_plain_values():
    camera = Camera(fx=np.float32(2), fy=2, cx=1, cy=1)
    config = ClipConfig(num_points=np.int64(5), scale_range=[1, np.float64(2)], camera=camera)
    assert ClipConfig(**json.loads(json.dumps(dataclasses.asdict(config)))) == config
    assert hash(config) == hash(dataclasses.replace(config))
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.num_points = 6


@pytest.mark.parametrize(
    ("preset", "values"),
    [
        ("default", (23, 2, 2, 2048, "unit_ball")),
        ("pstnet", (23, 2, 2, 2048, "none")),
        ("p4transformer", (24, 2, 2, 2048, "unit_ball")),
        ("mast-pre", (24, 2, 8, 1024, "unit_ball")),
    ],
)
def test_presets(preset, values):
    c = ClipConfig.preset(preset)
    assert (c.frames_per_clip, c.frame_step, c.clip_stride, c.num_points, c.normalize) == values
    assert ClipConfig.preset(preset, num_points=7).num_points == 7


def test_a_mapping_may_name_a_preset_and_change_its_fields(store):
    fields = {"frames_per_clip": 4, "clip_stride": 2}
    found = ntukit.ClipSampler(store, {"preset": "mast-pre", **fields}).config
    assert found == ntukit.ClipConfig(num_points=1024, **fields)
    with pytest.raises(ValueError, match=r"preset='mastpre'.*Did you mean 'mast-pre'"):
        ntukit.ClipSampler(store, {"preset": "mastpre"})
