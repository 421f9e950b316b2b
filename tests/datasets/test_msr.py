import io
import json
import zipfile

import numpy as np
import pytest
import torch

import ntukit
from ntukit import ClipConfig, compat

from helpers import assert_holds, build, cli, preprocess, snapshot, video, write_tree, write_zip
from recordings import msr_bin, msr_cloud, write_msr

LENGTHS = {"a01_s01_e01": 26, "a02_s02_e03": 9, "a05_s03_e01": 24, "a20_s07_e02": 30}
VIDEOS = {key: video(n, n, 50, (240, 320)) // 6 for key, n in LENGTHS.items()}
CLASSES = [compat.pstnet, compat.p4transformer, compat.mast_pre]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("msr") / "files"
    for (key, maps), ending in zip(VIDEOS.items(), (".bin", ".mat", ".npz", ".mat")):
        write_msr(folder, key, maps, ending)
    return folder


@pytest.fixture(scope="module")
def msr(files):
    return build(files.with_name("store"), files)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("ending", [".bin", ".mat", ".npz"])
def test_each_form_gives_the_same_store(msr, tmp_path, ending, zipped):
    paths = [write_msr(tmp_path / "in", key, maps, ending) for key, maps in VIDEOS.items()]
    if zipped:
        paths = [
            write_zip(tmp_path / "a.zip", {f"x/{p.name.upper()}": p.read_bytes() for p in paths})
        ]
    assert_holds(build(tmp_path / "store", *paths), VIDEOS)
    assert cli("verify", msr.path, "--against", *paths, "--workers=1").status == 0


@pytest.mark.parametrize("encoding", ["depth", "xyz"])
def test_points_are_the_legacy_loaders_and_the_export_is_meteornets(files, tmp_path, encoding):
    store = build(tmp_path / "store", files, "--encoding", encoding)
    assert cli("export", store.path, "--out", tmp_path, "--format=npz").status == 0
    for key, maps in VIDEOS.items():
        np.testing.assert_allclose(store[key].points(3), msr_cloud(maps[3]) / 300, atol=3e-7)
        found = np.load(tmp_path / f"{key}_sdepth.npz", allow_pickle=True)["point_clouds"]
        assert [cloud.tobytes() for cloud in found] == [msr_cloud(m).tobytes() for m in maps]
    assert ntukit.ClipSampler(store, "msr", tmp_path / "videos.list").videos == list(VIDEOS)


def test_protocols_and_labels(msr):
    first, second, third, fourth = VIDEOS
    assert [msr[key].label for key in msr] == [0, 1, 4, 19]
    assert ntukit.split(msr.names, "msr-xsub").test == [fourth]
    assert ntukit.split(msr, "msr-odd", val_subjects=[3]) == ntukit.Split(
        [first, fourth], [third], [second], [], []
    )


@pytest.mark.parametrize("module", CLASSES)
def test_the_drop_in_classes_give_the_legacy_clips(msr, module):
    """With N twice P, the legacy loader draws nothing at random."""
    dataset = module.MSRAction3D(msr.path, 4, 3, 100, False)
    starts = range(0, 21, 3 if module is compat.mast_pre else 1)
    assert (dataset.index_map, dataset.num_classes) == ([(0, start) for start in starts], 20)
    clip, label, index = dataset[2]
    maps = VIDEOS["a20_s07_e02"][starts[2] :: 3][:4]
    expected = np.array([np.tile(msr_cloud(image), (2, 1)) for image in maps]) / 300
    np.testing.assert_allclose(clip, expected, atol=3e-7)
    assert (clip.dtype, label, index) == (np.float32, 19, 0)


def test_training_scales_each_axis_about_the_camera(msr):
    dataset = compat.pstnet.MSRAction3D(msr.path, frame_inverval=1, num_points=50)
    assert (dataset.num_classes, dataset.labels, len(dataset)) == (5, [0, 1, 4], 11 + 9)
    clip = dataset[0][0]
    plain = np.array([msr_cloud(image) for image in VIDEOS["a01_s01_e01"][:16]]) / 300
    scales = np.linalg.norm(clip, axis=(0, 1)) / np.linalg.norm(plain, axis=(0, 1))
    np.testing.assert_allclose(clip, plain * scales, atol=1e-5)
    assert 0 < np.abs(scales - 1).max() < 0.1001


def test_the_commands_choose_the_preset(msr, tmp_path):
    facts = json.loads(cli("info", msr.path, "--json").out)
    assert (facts["clips"], facts["format_version"], facts["classes"][1]) == (
        3 + 1 + 7,
        2,
        "horizontal arm wave",
    )
    assert list(facts["protocols"]) == ["msr-xsub", "msr-odd"]
    assert cli("show", msr.path, "A01_S01_E01_sdepth", "--out", tmp_path / "a.png").status == 0
    assert cli("bench", msr.path, "--seconds=0.01").status == 0


def test_what_does_not_fit_the_store_names_what_does(msr, store):
    with pytest.warns(ntukit.NtukitWarning, match="made for NTU.*preset 'msr'"):
        ntukit.ClipSampler(msr, "default")
    with pytest.warns(ntukit.NtukitWarning, match="made for MSR-Action3D.*preset 'default'"):
        ntukit.ClipSampler(store, ClipConfig.preset("msr"))
    with pytest.raises(ValueError, match=r"320 x 240 pixels.*'kinect'"):
        msr["a01_s01_e01"].points(0, "kinect")
    for call, text in [
        (lambda: ntukit.split(msr.names), "must be 'msr-xsub' or 'msr-odd'"),
        (lambda: ntukit.split(store.names, "msr-odd"), "must be 'ntu60-xsub' or"),
        (lambda: compat.pstnet.NTU60Subject(msr.path, None), "holds MSR-Action3D"),
        (lambda: compat.pstnet.MSRAction3D(store.path), "holds NTU"),
        (lambda: compat.pstnet.MSRAction3D(msr.path, protocol="ntu60-xsub"), "'msr-xsub' or"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()


@pytest.mark.needs("pytorch_lightning")
def test_the_datamodule_and_the_metric(msr):
    data = ntukit.NTUDataModule(msr.path, "msr", "msr-xsub")
    assert (data.num_classes, data.class_names[-1]) == (20, "pick up and throw")
    metric = ntukit.VideoAccuracy(data.split.test, 20)
    for batch in data.test_dataloader():
        metric.update(torch.eye(20)[batch["label"]], batch["video"])
    assert metric.compute()["top1"] == 1
    with pytest.raises(ValueError, match="protocol='ntu60-xsub': must be 'msr-xsub' or"):
        ntukit.NTUDataModule(msr.path, "msr").setup("fit")


def test_a_store_takes_its_own_dataset_from_sources_that_hold_two(own_store, files, source):
    before, result = snapshot(own_store.path), preprocess(own_store.path, files, source)
    assert (result.status, "not read" in result.err, "a01_s01" in result.err) == (0, True, True)
    assert snapshot(own_store.path) == before
    assert cli("verify", own_store.path, "--against", files, source, "--workers=1").status == 3


def test_two_datasets_never_mix(own_store, files, source, tmp_path):
    before = snapshot(own_store.path)
    assert "Two datasets never mix" in preprocess(own_store.path, files).err
    assert "Two datasets need two stores" in preprocess(tmp_path / "new", files, source).err
    assert (snapshot(own_store.path), (tmp_path / "new").exists()) == (before, False)


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for key, data in files.items():
            archive.writestr(key, data)
    return file.getvalue()


SOUND = msr_bin(VIDEOS["a02_s02_e03"])


@pytest.mark.parametrize(
    ("file", "data", "text"),
    [
        ("Depth.rar", b"Rar!", "`unrar x Depth.rar Depth/`"),
        ("msr.zip", zipped({"Depth.rar": b"Rar!"}), "It lies in a zip, so unzip that first"),
        ("a01_s01_e01_depth.bin", SOUND, "MSRDailyActivity3D"),
        ("a01_s01_e01_sdepth.bin", SOUND + bytes(9 * 240 * 320), "MSRDailyActivity3D"),
        ("a01_s01_e01_sdepth.bin", SOUND[:-4], "It is truncated"),
        ("a01_s01_e01_sdepth.bin", SOUND[:-1] + b"\1", "16 bits hold 0 to 65535"),
        ("a01_s01_e01_sdepth.bin", b"\xff" * 99, "past the limit"),
        ("a01_s01_e01_sdepth.mat", b"MATLAB 5.0", "MATLAB file cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_this_dataset_is_named(tmp_path, file, data, text):
    result = preprocess(tmp_path / "store", write_tree(tmp_path, {file: data}) / file)
    assert (result.status, file in result.err, text in result.err) == (1, True, True), result.err
