"""The order of a folder's frames, from their names."""

import pytest

from ntukit._build.series import find_series
from ntukit._core.errors import SourceError


def series(stems, key=None):
    return find_series(named(stems), key)


def named(stems):
    return [stem if stem.endswith((".png", ".npz")) else f"{stem}.png" for stem in stems.split()]


@pytest.mark.parametrize(
    "stems",
    [
        "8 9 10",
        "take1.8 take1.9 take1.10",
        "0 50 100 150",
        "2 4 6",
        "frame-001 frame-002",
        "t-0.03 t-0.06 t-0.09",
        "yaw_-30_f1 yaw_-30_f2",
        "0 33 67 100",
        "0009_cam0 0010_cam0 0011_cam0",
        "s2_9_640x480 s2_10_640x480",
        "1700000000.933333 1700000000.966667 1700000001.000000",
        "depth_1700000000.95 depth_1700000001 depth_1700000001.05 depth_1700000001.1",
        "0 8 17 25",
        "12_29_59_967 12_30_00_000 12_30_00_033",
        "122959_500000 123000_000000 123000_500000",
        "20240105_000059_cam0 20240105_000060_cam0 20240105_000061_cam0",
        "20240105_120001_0008 20240105_120001_0009 20240105_120002_0010",
        "0.0 0.05 0.1 0.15",
        "t9.933 t9.967 t10.000",
        "1700000000966 1700000001000 1700000001033",
        "1700000000966666667 1700000001000000000",
        "1700000000_966666667 1700000001_033333333 1700000001_100000000",
        "9_1700000000.967 10_1700000001.000 11_1700000001.033",
        "1700000000_8 1700000000_9 1700000001_10",
        "2024-01-05_12-59-59.967 2024-01-05_13-00-00.000 2024-01-05_13-00-00.033",
        "d20240105_125959_900 d20240105_130000_000 d20240105_130000_100",
    ],
)
def test_frames_come_in_the_order_of_their_values(stems):
    assert series(stems).names == named(stems)


@pytest.mark.parametrize(
    ("stems", "cause"),
    [
        ("1 2 4", "frame 3 is missing"),
        ("-0.09 -0.06 -0.03", "seem negative"),
        ("t_-3 t_-2 t_-1", "seem negative"),
        ("1 3", "frame 2 is missing"),
        ("0 2 5", "frame 4 is missing"),
        ("0 50 150", "frame 100 is missing"),
        ("1_cam0 2_cam0 4_cam0", "frame 3 is missing"),
        ("take1.9 take1.10 take1.12", "could be in two orders"),
        ("take1.6 take1.8 take1.10 take1.12", "could be in two orders"),
        ("1700000000.974 1700000001.7 1700000001.40 1700000001.106", "could be in two orders"),
        ("12.0 12.50000000 12.100000000", "could be in two orders"),
        ("1700000000_966666667 1700000001_33333333 1700000001_100000000", "in two orders"),
        ("1700000000_08 1700000000_99 1700000000_100 1700000001_102", "could be in two orders"),
        ("ir0 ir1 d0.npz d1.npz", "several series of frames: d#.npz, ir#.png"),
        ("1_1700000000.1 2_1700000000.2 4_1700000000.4", "frame 3 is missing"),
        ("cam0.0001 cam0.0002 cam1.0001 cam1.0002", "there is a gap"),
        ("23-59-59-933 23-59-59-967 00-00-00-000 00-00-00-033", "leap after 00-00-00-033"),
        ("20240105_120001_0 20240105_120001_1 20240105_130501_0 20240105_130501_1", "leap after"),
        ("1 01 2", "01.png and 1.png are both frame 1"),
        ("1_cam0 2_cam0 3_cam0 1_cam1 2_cam1", "1_cam0.png and 1_cam1.png .* several series"),
        ("c0_1 c0_2 c1_3 c1_4", "several series"),
        ("1_9 2_8 3_7", "1_9.png and 2_8.png give two orders"),
    ],
)
def test_gaps_and_doubts_are_errors(stems, cause):
    with pytest.raises(SourceError, match=cause):
        series(stems)


@pytest.mark.parametrize(
    "form", ["{t}_cam{c}", "cam{c}_{t}", "cam{c}.{t}", "1700000000.{t}3_cam{c}"]
)
def test_a_key_chooses_a_camera(form):
    cameras = [" ".join(form.format(t=t, c=c) for t in range(3)) for c in range(2)]
    assert series(" ".join(cameras), "cam1").names == named(cameras[1])


def test_a_key_is_a_part_of_the_names_or_their_whole_pattern():
    assert series("ir0 ir1 d0.npz d1.npz", "D").names == named("d0.npz d1.npz")
    assert series("0 1 ir0 ir1", "#.png").names == named("0 1")
    with pytest.raises(SourceError, match=r"--key depth matches none of its series .* ir#\.png"):
        series("ir0 ir1", "depth")


def test_a_series_knows_its_numbers_and_its_pause():
    assert series("0.000 0.033 0.067 0.200")[1:] == (None, "0.067.png")
    assert series("cam2_100 cam2_102 cam2_104")[1:] == ([100, 102, 104], None)


def test_a_frame_without_a_number_is_left_out_only_on_request():
    frames = ["f (1).png", "f (2).png"]
    with pytest.raises(SourceError, match=r'f\.png has no number, .* --key "f \(#\)\.png"'):
        find_series(["f.png", *frames], None)
    assert find_series(["f.png", *frames], "f (#).png").names == frames
    assert find_series(["background.png", "f.npy", *frames], None).names == frames
