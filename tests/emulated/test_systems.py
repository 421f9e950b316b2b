"""What differs on Windows. These run on every system."""

import os
import pathlib
import pickle
import shutil
import signal
import subprocess
import sys
import time

import pytest

import ntukit

from helpers import (
    NTUKIT,
    ROOT,
    assert_holds,
    build,
    flip,
    members,
    name,
    stream_file,
    video,
    write_zip,
)


def read_all(store, config):
    sampler = ntukit.ClipSampler(store, config)
    return sampler, sampler.batch(range(len(sampler)))["points"].tobytes()


def test_open_files_block_neither_a_repair_nor_a_new_video(
    own_store, source, videos, config, tmp_path
):
    _reader = read_all(own_store, config)
    flip(stream_file(own_store, name()), 100)
    added = {name(9): video(9, 8)}
    store = build(own_store.path, source, write_zip(tmp_path / "new.zip", members(added)))
    assert_holds(store.path, {**videos, **added})
    assert not (store.path / "parts/000000").exists()


def test_a_repair_ends_though_the_old_part_cannot_be_renamed(
    own_store, source, videos, monkeypatch
):
    def rename(path, target, rename=pathlib.Path.rename):
        if path.parent.name == "parts":
            raise PermissionError(13, "Access is denied")
        return rename(path, target)

    flip(stream_file(own_store, name()), 100)
    monkeypatch.setattr(pathlib.Path, "rename", rename)
    assert_holds(build(own_store.path, source).path, videos)
    assert not (own_store.path / "parts/000000").exists()


@pytest.mark.parametrize("zipped", [False, True])
def test_a_closed_store_can_be_deleted(own_store, config, tmp_path, zipped):
    path = shutil.make_archive(tmp_path / "s", "zip", own_store.path) if zipped else own_store.path
    with ntukit.open_store(path) as store:
        _readers = read_all(store, config), read_all(path, config)
    (os.remove if zipped else shutil.rmtree)(path)
    assert not os.path.exists(path)


def test_a_pickle_names_no_path_of_one_system(store, config):
    sampler, expected = read_all(store, config)
    saved = pickle.dumps((store, store[name()], sampler, ntukit.ClipDataset(sampler)))
    assert b"pathlib" not in saved
    assert pickle.loads(saved)[2].batch(range(len(sampler)))["points"].tobytes() == expected


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_at_a_console_stops_a_build(tmp_path, workers):
    videos = {name(1, 1 + i % 60, 1 + i // 60): video(0, 30) for i in range(600)}
    source, out = write_zip(tmp_path / "a.zip", members(videos)), tmp_path / "out"
    command = [*NTUKIT, "preprocess", source, "--out", out, f"--workers={workers}"]
    # It is pressed inside a new console, so that it does not reach pytest.
    press = [sys.executable, __file__, out, *command]
    flags = {"creationflags": subprocess.CREATE_NEW_CONSOLE, "cwd": ROOT}
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests"]))}
    done = subprocess.run(press, capture_output=True, text=True, timeout=300, env=env, **flags)
    assert (done.returncode, "Traceback" in done.stderr) == (130, False), done.stderr
    assert_holds(build(out, source).path, videos)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, lambda *_: None)
    process = subprocess.Popen(sys.argv[2:])
    while (
        process.poll() is None
        and not (pathlib.Path(sys.argv[1]) / ".ntukit-build/pending.json").exists()
    ):
        time.sleep(0.02)
    os.kill(0, signal.CTRL_C_EVENT)
    sys.exit(process.wait())
