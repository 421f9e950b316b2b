"""The right values for real recordings. These tests skip without NTUKIT_TEST_DATA."""

import io
import zipfile

import numpy as np
import pytest
import scipy.io
from PIL import Image

import ntukit
from ntukit._datasets.known import PROTOCOLS
from ntukit._sampling.plan import ClipPlan

from benchmarks import legacy
from helpers import assert_holds, build, cli, name, size
from recorder import QUIET, make_recorder
from recordings import write_msr

pytestmark = pytest.mark.xdist_group("real")
LEGACY_BYTES = 345_516_321


@pytest.fixture(scope="module")
def archive(real_data):
    return real_data / "nturgbd_depth_masked_s001.zip"


@pytest.fixture(scope="module")
def sample(archive, tmp_path_factory):
    return build(tmp_path_factory.mktemp("real") / "store", archive)


@pytest.fixture(scope="module")
def lengths(real_data):
    lines = (real_data / "lists" / "ntu120.list").read_text().splitlines()
    return {key: int(frames) for key, frames in map(str.split, lines)}


def test_every_frame_equals_its_png(sample, archive):
    with zipfile.ZipFile(archive) as pngs:
        points = 0
        for member in (path for path in pngs.namelist() if path.endswith(".png")):
            depth = sample[member.split("/")[1]].depth(int(member[-12:-4]) - 1)
            assert np.array_equal(depth, np.asarray(Image.open(io.BytesIO(pngs.read(member)))))
            points += np.count_nonzero(depth)
    assert (sum(sample[key].num_frames for key in sample), points) == (2890, 30_731_619)
    first = sample[name()].points(0)
    assert len(first) == 5356
    np.testing.assert_allclose(first[0], [0.39528497, -1.84466317, 5.27046621], rtol=3e-7)


def test_folders_hold_the_same_and_the_export_is_the_legacy_converters(sample, archive, tmp_path):
    zipfile.ZipFile(archive).extractall(tmp_path / "png")
    folders = build(tmp_path / "store", tmp_path / "png")
    assert "safe to delete" in cli("verify", folders.path, "--against", archive, "--workers=1").out
    key = name(8, 52)
    legacy.convert(next(tmp_path.glob(f"png/*/{key}")), tmp_path / f"{key}.npz")
    assert (
        cli("verify", sample.path, "--against", tmp_path / f"{key}.npz", "--workers=1").status == 0
    )
    cli("export", sample.path, "--out", tmp_path / "out", "--format=npz", "--videos", key)
    ours, theirs = (
        np.load(f / f"{key}.npz", allow_pickle=True)["data"] for f in (tmp_path / "out", tmp_path)
    )
    assert [frame.tobytes() for frame in ours] == [frame.tobytes() for frame in theirs]


def test_sizes(sample, archive, tmp_path):
    assert size(sample) * 11 <= LEGACY_BYTES
    assert (
        size(build(tmp_path, archive, "--depth-step-mm=8", "--max-points=4096")) * 25
        <= LEGACY_BYTES
    )


@pytest.mark.parametrize("release", ["numpy-1.16", "numpy-1.21"])
def test_files_written_by_old_numpy(sample, real_data, tmp_path, release):
    store = build(tmp_path / "store", real_data / "legacy" / release)
    assert_holds(store, {name(): np.array([sample[name()].depth(t) for t in range(4)])})
    cli("export", store.path, "--out", tmp_path, "--format=npz")
    folders = tmp_path, real_data / "legacy" / release
    ours, theirs = (np.load(f / f"{name()}.npz", allow_pickle=True)["data"] for f in folders)
    assert [frame.tobytes() for frame in ours] == [frame.tobytes() for frame in theirs]


def test_unmasked_frames(real_data, tmp_path):
    pngs = sorted((real_data / "full_depth").glob("*/*.png"))
    expected = np.array([np.asarray(Image.open(path)) for path in pngs])
    assert_holds(build(tmp_path, real_data / "full_depth"), {name(1, 58): expected})


@pytest.mark.needs("pytorch_lightning")
def test_one_epoch_of_fit_and_test(sample):
    import pytorch_lightning as pl

    model, data = make_recorder(), ntukit.NTUDataModule(sample.path)
    trainer = pl.Trainer(max_epochs=1, enable_checkpointing=False, **QUIET)
    trainer.fit(model, data)
    trainer.test(model, data, verbose=False)
    assert sum(len(clips) for _, clips, _ in model.steps) == 385
    assert sum(len(clips) for clips, _ in model.tested) == 302


@pytest.mark.parametrize(("train", "clips"), [(True, 385), (False, 302)])
@pytest.mark.parametrize("options", [{}, {"window_videos": 4}, {"preload": True}])
def test_one_epoch_of_a_drop_in_class(sample, train, clips, options):
    dataset = ntukit.compat.p4transformer.NTU60Subject(sample.path, None, train=train)
    loader = ntukit.DataLoader(dataset, 16, shuffle=train, num_workers=10, **options)
    assert sum(len(points) for points, _, _ in loader) == clips


@pytest.mark.parametrize(
    ("protocol", "videos", "clips_23", "clips_24", "clipless"),
    [
        ("ntu60-xsub", [40_320, 16_560], [796_520, 371_826], [757_374, 355_508], 404),
        ("ntu60-xview", [37_920, 18_960], [779_658, 388_688], [742_678, 370_204], 736),
        ("ntu120-xsub", [63_360, 51_120], [1_013_601, 672_120], [958_583, 633_161], 13_748),
        ("ntu120-xset", [54_720, 59_760], [827_972, 857_749], [782_736, 809_008], 12_667),
    ],
)
def test_published_counts(lengths, protocol, videos, clips_23, clips_24, clipless):
    split = ntukit.split(lengths, protocol)
    sides = split.train, split.test
    assert list(map(len, sides)) == videos == list(PROTOCOLS[protocol].published.values())
    for frames, clips in ((23, clips_23), (24, clips_24)):
        config = ntukit.ClipConfig(frames_per_clip=frames)
        plans = [ClipPlan(side, np.array([lengths[key] for key in side]), config) for side in sides]
        assert list(map(len, plans)) == clips
    assert (plans[1].counts == 0).sum() == clipless


def test_published_one_shot_and_validation_counts(lengths):
    split = ntukit.split(lengths, "ntu120-oneshot")
    assert list(map(len, (split.train, split.exemplars, split.test))) == [95_400, 20, 19_060]
    assert len(ntukit.split(lengths, val_subjects=[4, 17, 25, 35]).val) == 9000


@pytest.fixture(scope="module")
def msr(real_data, tmp_path_factory):
    return build(tmp_path_factory.mktemp("msr") / "store", real_data / "msr/msr_action3d_mat.zip")


@pytest.mark.parametrize("step", [40, pytest.param(1, marks=pytest.mark.full)])
def test_msr_frames_equal_their_mat_files_also_by_way_of_bin_and_npz(
    msr, real_data, tmp_path, step
):
    assert sum(msr[key].num_frames for key in msr) == 22_033
    rewritten = {}
    with zipfile.ZipFile(real_data / "msr/msr_action3d_mat.zip") as archive:
        for number, key in list(enumerate(msr))[::step]:
            data = io.BytesIO(archive.read(f"MSR-Action3D/{key}_sdepth.mat"))
            maps = scipy.io.loadmat(data)["depth"].transpose(2, 0, 1)
            assert np.array_equal([msr[key].depth(t) for t in range(len(maps))], maps)
            if number % 80 == 0:
                rewritten[key] = maps
    for ending in (".bin", ".npz"):
        files = [write_msr(tmp_path, key, maps, ending) for key, maps in rewritten.items()]
        assert_holds(build(tmp_path / ending, *files), rewritten)
    assert (tmp_path / "a01_s01_e01_sdepth.bin").stat().st_size == 16_588_812


def test_msr_clip_counts(msr, real_data):
    for frames, counts in ((24, [4346, 4977]), (16, [6423, 7272])):
        sides = [ntukit.compat.pstnet.MSRAction3D(msr, frames, train=t) for t in (True, False)]
        assert list(map(len, sides)) == counts
    lines = map(str.split, (real_data / "msr/msr_all.list").read_text().splitlines())
    lengths = {key[:11]: int(frames) for key, frames in lines}
    for protocol in ("msr-odd", "msr-xsub"):
        split = ntukit.split(lengths, protocol)
        assert [len(split.train), len(split.test)] == [*PROTOCOLS[protocol].published.values()]
    config = ntukit.ClipConfig.preset("msr")
    plans = [
        ClipPlan(s, np.array([lengths[k] for k in s]), config) for s in (split.train, split.test)
    ]
    assert list(map(len, plans)) == [4478, 5356]


@pytest.mark.full
def test_the_floor_of_each_video_is_removed_and_levelled(sample):
    """Against a plane that RANSAC and principal axes fit to other frames."""
    rng, raw = (
        np.random.default_rng(0),
        {"camera": "kinect", "normalize": "none", "frames_per_clip": 1},
    )
    for key in sample:
        points = np.concatenate([sample[key].points(t, "kinect") for t in range(1, 38, 6)])
        some = points[rng.choice(len(points), 3000)].astype(float)
        planes = np.linalg.pinv(some[rng.integers(3000, size=(3000, 3))]).sum(axis=2)  # p . x = 1
        lengths = np.linalg.norm(planes, axis=1)
        near = (np.abs(some @ planes.T - 1) < 0.02 * lengths) & (planes[:, 1] > 0.8 * lengths)
        best = (near.sum(axis=0) * (lengths < 1)).argmax()
        floor = np.append(-planes[best], 1) / lengths[best]
        for _ in range(5):
            close = points[np.abs(points @ floor[:3] + floor[3]) < 0.03].astype(float)
            up = np.linalg.eigh(np.cov(close.T))[1][:, 0]
            floor = np.append(up, -up @ close.mean(axis=0)) * -np.sign(up[1])

        everything = sample[key].points(0, "kinect")
        config = ntukit.ClipConfig(num_points=len(everything), remove_floor=True, **raw)
        drawn = ntukit.ClipSampler(sample, config, [key]).sample(0)[0]
        assert (np.abs(drawn @ floor[:3] + floor[3]) < 0.02).mean() < 0.03, key
        high = everything[everything @ floor[:3] + floor[3] > 0.1].tolist()
        assert len(set(map(tuple, high)) & set(map(tuple, drawn.tolist()))) > 0.99 * len(high), key
        config = ntukit.ClipConfig(level=True, extras=["affine"], **raw)
        up = ntukit.ClipSampler(sample, config, [key]).batch([0])["affine"][0, :3, :3] @ floor[:3]
        assert np.degrees(np.arccos(-up[1])) < 2, key
