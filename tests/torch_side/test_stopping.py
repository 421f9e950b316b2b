"""Ctrl-C and `timeout` end a pass, wherever they meet it."""

import os
import signal
import threading
import time

import pytest

import ntukit
from ntukit._store import catalog, video_bytes
from ntukit._store.files import file, native
from ntukit.compat.pstnet import NTU60Subject


@pytest.mark.parametrize("stalled", ["transform", "read_spans", "Part"])
def test_a_timeout_is_raised_while_the_stall_lasts(store, monkeypatch, stalled):
    released, ended = threading.Event(), threading.Event()

    def stall(*_, **__):
        released.wait(60)
        ended.set()
        raise OSError("stalled")

    dataset = NTU60Subject(store.path, None, 4, transform=stall if stalled == "transform" else None)
    loader = ntukit.DataLoader(dataset, shuffle=True, timeout=0.5, window_videos=2)
    if stalled != "transform":
        monkeypatch.setattr(catalog if stalled == "Part" else video_bytes, stalled, stall)
    with pytest.raises(RuntimeError, match="timed out"):
        list(loader)
    assert not ended.is_set()
    released.set()


def test_ctrl_c_in_the_stand_in_for_pread_is_not_swallowed(store, config, monkeypatch):
    def read_at(*arguments):
        signal.raise_signal(signal.SIGINT)
        return file.read_at(*arguments)

    monkeypatch.setattr(native, "_c_pread", lambda: None)
    monkeypatch.setattr(native, "read_at", read_at)
    with pytest.raises(KeyboardInterrupt):
        ntukit.ClipSampler(os.fspath(store.path), config).sample(0)


@pytest.mark.skipif(os.name == "nt", reason="os.kill ends the process there")
def test_ctrl_c_while_it_waits_for_a_batch_leaves_a_loader_that_works(store):
    presses = [signal.SIGINT]

    def press_once(clip, _):
        if presses:
            os.kill(os.getpid(), presses.pop())
            time.sleep(0.2)
        return clip

    dataset = NTU60Subject(store.path, None, 4, 2, 16, transform=press_once)
    loader = ntukit.DataLoader(dataset, 16, shuffle=True, num_workers=1, window_videos=4)
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    assert len(list(loader)) == 3
