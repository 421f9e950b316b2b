"""The example trainer runs every config, and the benchmark's baselines do the same job."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest

import ntukit

from benchmarks import baselines, legacy, presampled
from helpers import (
    NTU,
    ROOT,
    build,
    cloud,
    members,
    mostly_full,
    name,
    store_of,
    video,
    write_tree,
    write_zip,
)
from recordings import write_msr
from servers import web_server

WITH_TUBES = [ROOT / "configs" / f"{stem}.yaml" for stem in ("msr-xsub", "ntu60-xsub-tubes")]


@pytest.fixture(scope="module")
def every_side(tmp_path_factory):
    names = [
        name(1, 1, setup=1, camera=1),
        name(1, 2, setup=2, camera=2),
        name(3, 1),
        name(44, 61, 19),
    ]
    return store_of(tmp_path_factory.mktemp("sides"), {key: video(0, 50, 60) for key in names})


@pytest.mark.parametrize(
    "config",
    mostly_full(*sorted(set((ROOT / "configs").glob("*.yaml")) - set(WITH_TUBES)), quick=(1, 2)),
    ids=lambda path: path.stem,
)
@pytest.mark.needs("pytorch_lightning", "jsonargparse")
def test_every_config_trains_and_tests(config, every_side, tmp_path, monkeypatch):
    import train

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py"])
    flags = [f"--config={config}", f"--data.path={every_side.path}", "--trainer.devices=1"]
    run = train.main(["fit", *flags, "--trainer.max_epochs=1", "--data.validate_on_test=true"])
    assert {"val/top1", "val/top1_all", "data_wait"} <= run.trainer.callback_metrics.keys()
    assert run.model.head[-1].out_features == (120 if "120" in config.stem else 60)
    if config.stem.startswith("ntu"):
        assert run.datamodule.hparams["protocol"] == config.stem
    elif config.stem != "demo":
        assert run.datamodule.config == ntukit.ClipConfig.preset(config.stem)
    checkpoint = next(tmp_path.rglob("*.ckpt"))
    longer = train.main(["fit", *flags, "--trainer.max_epochs=3", f"--ckpt_path={checkpoint}"])
    assert longer.trainer.global_step == 3
    assert ntukit.NTUDataModule.load_from_checkpoint(checkpoint).config == run.datamodule.config
    assert (
        "test/top1"
        in train.main(["test", *flags, f"--ckpt_path={checkpoint}"]).trainer.callback_metrics
    )


@pytest.mark.needs("pytorch_lightning", "jsonargparse")
@pytest.mark.parametrize("config", WITH_TUBES, ids=lambda path: path.stem)
def test_the_transformer_trains_and_tests(config, every_side, tmp_path, monkeypatch):
    import train

    store = every_side
    if "msr" in config.stem:
        for key in ("a01_s01_e01", "a02_s02_e01", "a01_s06_e01"):
            write_msr(tmp_path / "in", key, video(0, 25, 60), ".bin")
        store = build(tmp_path / "store", tmp_path / "in")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py"])
    flags = [f"--config={config}", f"--data.path={store.path}", "--trainer.devices=1"]
    run = train.main(["fit", *flags, "--trainer.max_epochs=1", "--model.width=8"])
    stepped = run.trainer.optimizers[0].state
    assert all(each in stepped for each in run.model.transformer.parameters())
    checkpoint = next(tmp_path.rglob("*.ckpt"))
    assert ntukit.NTUDataModule.load_from_checkpoint(checkpoint).config.tubes.frames == 3
    tested = train.main(["test", *flags, f"--ckpt_path={checkpoint}"])
    assert "test/top1" in tested.trainer.callback_metrics


@pytest.mark.needs("pytorch_lightning", "jsonargparse")
def test_flags_change_single_fields_of_a_preset_and_of_the_eval_config(
    every_side, tmp_path, monkeypatch
):
    import train

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py"])
    (tmp_path / "a.yaml").write_text("data:\n  config:\n    preset: mast-pre\n")
    flags = ["--config=a.yaml", f"--data.path={every_side.path}"]
    flags += ["--data.config.num_points=64", "--data.eval_config.frames_per_clip=8"]
    data = train.main(["fit", *flags, "--trainer.devices=1", "--trainer.max_epochs=1"]).datamodule
    assert data.config == ntukit.ClipConfig.preset("mast-pre", num_points=64)
    assert next(iter(data.test_dataloader()))["points"].shape[1:] == (8, 64, 3)
    saved = train.main(["test", f"--config={next(tmp_path.rglob('config.yaml'))}"]).datamodule
    assert saved.hparams == data.hparams
    assert "protocol: ntu60-xsub" in min(tmp_path.rglob("hparams.yaml")).read_text()


@pytest.fixture
def run_script(every_side, tmp_path, monkeypatch):
    train = pytest.importorskip("train")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py"])

    def run(command, *words, files=()):
        for number, text in enumerate(files):
            (tmp_path / f"{number}.yaml").write_text(text)
        flags = [f"--config={number}.yaml" for number in range(len(files))]
        path = [f"--data.path={every_side.path}"] if command == "fit" else []
        limits = "--trainer.devices=1", "--trainer.max_steps=1"
        return train.main([command, *flags, *path, *limits, *map(str, words)]).datamodule

    return run


@pytest.mark.needs("pytorch_lightning", "jsonargparse")
def test_no_file_or_flag_loses_a_field_of_an_earlier_one(run_script):
    files = [
        "data: {config: mast-pre, eval_config: {num_points: 16}}",
        "data: {config: {jitter_sd: 1e-3, tubes: {anchors: 2}}, eval_config: {clip_stride: 4}}",
        "data.config.tubes: {neighbours: 3}",
    ]
    flags = "--data.config.tubes.radius", 0.5, "--data.config.num_points=32"
    data = run_script("fit", *flags, files=files)
    tubes = ntukit.Tubes(anchors=2, neighbours=3, radius=0.5)
    expected = ntukit.ClipConfig.preset("mast-pre", jitter_sd=0.001, tubes=tubes, num_points=32)
    assert data.config == expected
    assert data.hparams["eval_config"] == {"num_points": 16, "clip_stride": 4}


@pytest.mark.needs("pytorch_lightning", "jsonargparse")
def test_a_checkpoint_is_tested_with_its_own_clips_and_protocol(run_script, tmp_path):
    files = ["data: {config: {num_points: 64}, protocol: ntu60-xview}"]
    flags = "--data.config.num_points=32", "--data.config.normalize=none"
    trained = run_script("fit", *flags, "--data.eval_config.clip_stride=4", files=files)
    checkpoint = f"--ckpt_path={next(tmp_path.rglob('*.ckpt'))}"
    for given in (files, []):
        assert run_script("test", checkpoint, files=given).hparams == trained.hparams
    fewer = run_script("test", checkpoint, "--data.config.num_points=8").config
    assert fewer == dataclasses.replace(trained.config, num_points=8)
    with pytest.raises(ntukit.NtukitError, match="another protocol than ntu60-xsub"):
        run_script("test", checkpoint, files=["data: {protocol: ntu60-xsub}"])


@pytest.mark.needs("pytorch_lightning", "jsonargparse")
def test_the_trainer_writes_no_secret(run_script, every_side, tmp_path, capsys):
    with web_server(every_side.path.parent) as server:
        url = f"{server.url}/{every_side.path.name}?key=made-up".replace("//", "//ann:made-up@")
        files = ["data: {storage_options: {headers: {token: made-up}}}"]
        run_script("fit", "--data.config.num_points=8", f"--data.path={url}", files=files)
    logs = [path for path in (tmp_path / "lightning_logs").rglob("*") if path.is_file()]
    assert {"config.yaml", "hparams.yaml"} < {path.name for path in logs}
    assert not [path for path in logs if b"made-up" in path.read_bytes()]
    with pytest.raises(SystemExit):
        run_script("fit", f"--data.pth={url}")
    said = capsys.readouterr().err
    assert ("--data.pth" in said, "made-up" in said) == (True, False)


def test_the_legacy_converter_writes_the_legacy_arrays(tmp_path):
    maps = video(0, 2, [30, 40], NTU)
    legacy.convert(write_tree(tmp_path / "in", members({"": maps}, "{t}.png")), tmp_path / "a.npz")
    found = np.load(tmp_path / "a.npz", allow_pickle=True)["data"]
    assert [frame.tobytes() for frame in found] == [cloud(image).tobytes() for image in maps]


def test_every_baseline_makes_the_same_clip_up_to_its_scale(tmp_path):
    """With P dividing N, nothing but the scale is drawn."""
    store = store_of(tmp_path, {name(): video(0, 47, 512)})
    clouds = [[store[name()].points(t) for t in range(47)]]
    expected = ntukit.ClipSampler(store).sample(1)
    for clip in (
        baselines.InRam(clouds, baselines.careful_clip)[1],
        baselines.InRam(clouds, baselines.tuned_clip)[1],
        baselines.PerFrameHdf5(clouds, tmp_path / "a.h5")[1],
        presampled.PlainMap(clouds, tmp_path / "a.map").batch(np.array([1]))[0],
        presampled.TunedMap(clouds, tmp_path / "b.map").batch(np.array([1]))[0],
        baselines.Limit(store).batch(np.array([1]))[0],
    ):
        scales = clip.std(axis=(0, 1), dtype=float) / expected.std(axis=(0, 1), dtype=float)
        np.testing.assert_allclose(scales, 1, atol=0.101)
        np.testing.assert_allclose(clip / scales, expected, atol=5e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark counts reads as Linux does")
def test_the_benchmark_prints_its_tables_and_chart(tmp_path):
    source = write_zip(tmp_path / "a.zip", members({name(): video(0, 47, 80, NTU)}))
    flags = ["--zip", source, "--rounds=1", "--chart", tmp_path / "a.png", "--only", "sampling"]
    output = subprocess.check_output(
        [sys.executable, ROOT / "scripts/benchmark.py", *flags], text=True
    )
    assert all(row in output for row in ("| legacy loader |", "| ntukit, shuffled |", "| limit"))
    assert (tmp_path / "a.png").stat().st_size > 1000


@pytest.mark.needs("pytorch_lightning", "jsonargparse")
@pytest.mark.full
def test_a_yaml_config_reads_under_any_locale(tmp_path):
    (tmp_path / "a.yaml").write_text("# 数据\ndata:\n  path: 数据.zarr\n", "utf-8")
    env = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    flags = ["fit", "--config", tmp_path / "a.yaml", "--print_config"]
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/train.py", *flags], env=env)
    assert "path: 数据.zarr" in printed.decode()
    (tmp_path / "a.yaml").write_text("data:\n  path: a.zarr\n", "utf-16")
    said = subprocess.run([sys.executable, ROOT / "scripts/train.py", *flags], capture_output=True)
    assert said.stderr.strip().endswith(b"Save it as UTF-8.")
