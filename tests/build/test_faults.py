"""A build survives kills, Ctrl-C, dead workers and a full disk."""

import contextlib
import errno
import multiprocessing
import os
import random
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import ntukit
from ntukit._build.transaction import transaction
from ntukit._build.workers import start_workers
from ntukit._store.writer import PartWriter

from bodies import body, write_skeletons
from helpers import (
    NTUKIT,
    assert_holds,
    build,
    cli,
    members,
    name,
    png,
    preprocess,
    video,
    write_zip,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")


@pytest.fixture(scope="module")
def many():
    return {name(1, action): video(action, 12, 1500) for action in range(1, 49)}


@pytest.fixture(scope="module")
def many_zip(many, tmp_path_factory):
    return write_zip(tmp_path_factory.mktemp("many") / "many.zip", members(many))


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """A zip and its videos, whose build still runs when a signal comes late on a busy machine."""
    maps = video(0, 200, 1500)
    videos = {name(1, action): np.roll(maps, action, axis=0)[:150] for action in range(1, 49)}
    pngs = {image.tobytes(): png(image) for image in maps}
    files = members(videos, encode=lambda image: pngs[image.tobytes()])
    return write_zip(tmp_path_factory.mktemp("long") / "long.zip", files), videos


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@contextlib.contextmanager
def running(source, out, *flags, parts=1):
    """A build in its own process group, once it has begun and has published so many parts."""
    command = [*NTUKIT, "preprocess", source, "--out", out, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            wait_for(
                lambda: process.poll() is not None or (out / ".ntukit-build/pending.json").exists()
            )
            wait_for(lambda: process.poll() is not None or len(list(out.glob("parts/0*"))) >= parts)
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def workers_of(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


def assert_carries_on(out, source, videos):
    finished = {path: path.stat().st_mtime_ns for path in out.glob("parts/0*/stream/c/0")}
    assert_holds(build(out, source), videos)
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    assert sorted(path.name for path in out.iterdir()) == ["parts", "zarr.json"]


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.full)])
def test_kills_at_random_moments(tmp_path, many, many_zip, kills):
    rng, unfinished = random.Random(0), 0
    for trial in range(kills):
        out, workers = tmp_path / str(trial), 1 if trial % 5 else 2
        with running(
            many_zip, out, f"--workers={workers}", parts=rng.randrange(min(13, 2 * kills))
        ):
            time.sleep(rng.uniform(0, 0.02))
        if (out / "zarr.json").exists():
            assert_holds(out, many)
        else:
            unfinished += 1
            with pytest.raises(ntukit.StoreError, match="unfinished"):
                ntukit.open_store(out)
        assert_carries_on(out, many_zip, many)
    assert unfinished >= kills / 2


def killed_builds(folder, count, *arguments, start_from=None):
    """Each build is forked from this process, so a kill meets the build, not its imports."""
    rng, fork = random.Random(0), multiprocessing.get_context("fork")
    for trial in range(-2, count):  # The first two are not killed, and tell how long a build takes.
        out = folder / str(trial)
        if start_from:
            shutil.copytree(start_from, out)
        process, started = fork.Process(target=preprocess, args=(out, *arguments)), time.monotonic()
        process.start()
        if trial < 0:
            process.join()
            build_s = time.monotonic() - started
        else:
            time.sleep(rng.uniform(0, 1.1 * build_s))
            build_s *= 1.01 if process.is_alive() else 0.9  # The machine's speed drifts.
            process.kill()
            process.join()
        yield out


@pytest.mark.full
def test_200_kills_at_random_moments(tmp_path, videos, source):
    unfinished = 0
    for out in killed_builds(tmp_path, 200, source):
        if (out / "zarr.json").exists():
            assert_holds(out, videos)
        else:
            unfinished += 1
            with pytest.raises(ntukit.StoreError):
                ntukit.open_store(out)
        assert_carries_on(out, source, videos)
    assert unfinished >= 100


@pytest.mark.full
def test_100_kills_while_skeletons_are_added(tmp_path, videos, store):
    bodies = {key: [{0: body(seed=len(maps))}] * len(maps) for key, maps in videos.items()}
    flags, unfinished = ("--skeletons", write_skeletons(tmp_path / "bodies.zip", bodies)), 0

    def joints(built):
        return [built[key].joints()[0].tobytes() for key in videos]

    expected = joints(build(shutil.copytree(store.path, tmp_path / "whole"), *flags))
    for out in killed_builds(tmp_path, 100, *flags, start_from=store.path):
        assert_holds(out, videos)
        unfinished += any(out.glob("skeletons/0*")) and (out / ".ntukit-build").exists()
        assert joints(build(out, *flags)) == expected
        assert sorted(path.name for path in out.iterdir()) == ["parts", "skeletons", "zarr.json"]
    assert unfinished >= 25


@pytest.mark.parametrize(
    ("workers", "parts"), [(1, 1), pytest.param(2, 1, marks=pytest.mark.full), (2, 0)]
)
def test_ctrl_c(tmp_path, long, workers, parts):
    with running(long[0], tmp_path, f"--workers={workers}", parts=parts) as process:
        os.killpg(process.pid, signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in err) == (130, False), err
    assert "the same command carries on" in err
    assert_carries_on(tmp_path, *long)


def test_ctrl_c_on_another_thread_waits_until_a_worker_has_started(monkeypatch):
    started, start = [], multiprocessing.context.SpawnProcess.start

    def interrupted_start(process):
        other.submit(signal.raise_signal, signal.SIGINT).result()
        start(process)
        started.append(process)

    monkeypatch.setattr(multiprocessing.context.SpawnProcess, "start", interrupted_start)
    with ThreadPoolExecutor(1) as other, start_workers(2) as executor:
        other.submit(int).result()  # The thread starts before the signal is blocked.
        with pytest.raises(KeyboardInterrupt):
            executor.submit(int)
    assert {process.exitcode for process in started} == {0}  # Python 3.8 starts both at once.


def test_a_dead_worker(tmp_path, many, many_zip):
    with running(many_zip, tmp_path, "--workers=2", parts=0) as process:
        wait_for(lambda: len(workers_of(process)) == 2)
        workers_of(process)[0].kill()
        _, err = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in err) == (1, False), err
    assert "A worker process died" in err
    assert_carries_on(tmp_path, many_zip, many)


def test_workers_end_when_their_parent_is_killed(tmp_path, many_zip):
    with running(many_zip, tmp_path, "--workers=2", parts=0) as process:
        wait_for(lambda: len(workers_of(process)) == 2)
        process.kill()
        process.communicate(timeout=60)  # The pipes close only when no worker holds them.
    assert process.returncode == -signal.SIGKILL


def fill_the_disk_after(monkeypatch, videos):
    add, left = PartWriter.add, iter(range(videos))

    def add_until_full(*args):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        add(*args)

    monkeypatch.setattr(PartWriter, "add", add_until_full)


def test_a_full_disk(tmp_path, many, many_zip, monkeypatch):
    with monkeypatch.context() as patch:
        fill_the_disk_after(patch, 18)
        result = preprocess(tmp_path, many_zip)
    assert (result.status, f"{tmp_path}: the disk is full" in result.err) == (1, True)
    assert len(list(tmp_path.glob("parts/0*"))) == 4
    assert "--depth-step-mm 1" in preprocess(tmp_path, many_zip, "--depth-step-mm=2").err
    assert_carries_on(tmp_path, many_zip, many)


@pytest.mark.parametrize("then", ["depth", "skeletons"])
def test_an_interrupted_append_opens_as_before_and_is_not_forgotten(
    own_store, videos, source, monkeypatch, tmp_path, then
):
    more = {name(9, action): video(action) for action in (1, 2, 3)}
    with monkeypatch.context() as patch:
        fill_the_disk_after(patch, 1)
        preprocess(own_store.path, write_zip(own_store.path.with_name("more.zip"), members(more)))
    with pytest.warns(ntukit.NtukitWarning, match="unfinished append"):
        assert_holds(own_store.path, videos)
    bodies = write_skeletons(tmp_path / "bodies.zip", {name(): [{}] * len(videos[name()])})
    sources = [source] if then == "depth" else ["--skeletons", bodies]
    assert list(build(own_store.path, *sources).missing) == [name(9, 2), name(9, 3)]


def test_space_is_estimated_first(tmp_path, source, store, monkeypatch):
    size = sum(path.stat().st_size for path in store.path.rglob("c/0") if path.is_file())
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=int(0.7 * size)))
    result = preprocess(tmp_path / "a", source)
    assert (result.status, "too full" in result.err, (tmp_path / "a").exists()) == (1, True, False)
    assert preprocess(tmp_path / "a", source, "--no-space-check").status == 0
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=int(1.3 * size)))
    assert preprocess(tmp_path / "b", source).status == 0


def test_a_second_build_is_refused(tmp_path, source):
    with transaction(tmp_path) as store:
        command = [*NTUKIT, "preprocess", source, "--out", tmp_path]
        second = subprocess.run(command, capture_output=True, text=True)
        assert store.scratch.exists()
    assert (second.returncode, "Another build is running" in second.stderr) == (1, True)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
@pytest.mark.filterwarnings("ignore:flock not supported")
def test_without_flock_two_builds_never_run_at_once(tmp_path, source, monkeypatch, code):
    """filelock either falls back on a file that names the owner, or gives up."""

    def no_flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", no_flock)
    with contextlib.ExitStack() as first_build:
        with contextlib.suppress(ntukit.StoreError):
            first_build.enter_context(transaction(tmp_path))
        result = preprocess(tmp_path, source)
    assert result.status == 1
    assert re.search("If none runs, delete .*lock and|on a disk that has file locks", result.err)
    assert not (tmp_path / "parts").exists()


def test_files_are_synced_before_they_are_published(tmp_path, source, monkeypatch):
    synced, published, fsync = set(), [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))

    def watch(move):
        def checked(path, target):
            files = [path, *path.rglob("*")]
            assert all(file.stat().st_ino in synced for file in files), path
            published.append(Path(target))
            return move(path, target)

        return checked

    monkeypatch.setattr(Path, "rename", watch(Path.rename))
    build(tmp_path, source)
    assert len(published) == len(list(tmp_path.glob("parts/0*"))) > 1
    assert all(path.stat().st_ino in synced for path in [tmp_path, *tmp_path.rglob("*")])


@pytest.mark.full
@pytest.mark.needs("distributed")
def test_dask_builds_the_same_store_while_a_worker_is_killed(tmp_path, long):
    from distributed import LocalCluster

    source, videos = long
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster:
        victim = psutil.Process(cluster.workers[0].pid)
        with running(source, tmp_path, "--scheduler", cluster.scheduler_address) as process:
            victim.kill()
            assert not (tmp_path / "zarr.json").exists()
            _, err = process.communicate(timeout=180)
    assert process.returncode == 0, err
    assert_holds(tmp_path, videos)
    assert cli("verify", tmp_path, "--against", source, "--workers=1").status == 0
