"""Ctrl-C and `timeout` end a pass, wherever they meet it."""

import faulthandler
import os
import signal
import sys
import threading
import time

import pytest

import ntukit
from ntukit._core import pools
from ntukit._loading import window
from ntukit._store import catalog
from ntukit._store.files import file, native
from ntukit.compat.pstnet import NTU60Subject


def test_ctrl_c_after_any_call_of_the_threads_code_leaves_a_loader_that_works(store):
    dataset = NTU60Subject(store.path, None, 4, 2, 16)
    loader = ntukit.DataLoader(dataset, 16, shuffle=True, num_workers=2, window_videos=4)
    expected, presses = len(list(loader)), 0

    def press(frame, event, _):
        nonlocal left
        if event == "c_return" and frame.f_code.co_filename in (threading.__file__, pools.__file__):
            left -= 1
            if left == 0:
                raise KeyboardInterrupt

    faulthandler.dump_traceback_later(200, exit=True, file=sys.__stderr__)  # A hang fails.
    try:
        for moment in range(1, 60):
            left = moment
            sys.setprofile(press)
            try:
                list(loader)
            except (KeyboardInterrupt, RuntimeError):  # `threading` may wrap it.
                presses += 1
            sys.setprofile(None)
        assert (len(list(loader)), presses > 30) == (expected, True)
    finally:
        faulthandler.cancel_dump_traceback_later()


@pytest.mark.parametrize("stalled", ["transform", "read_videos", "Part"])
def test_a_timeout_is_raised_while_the_stall_lasts(store, monkeypatch, stalled):
    released, ended = threading.Event(), threading.Event()

    def stall(*_, **__):
        released.wait(60)
        ended.set()
        raise OSError("stalled")

    dataset = NTU60Subject(store.path, None, 4, transform=stall if stalled == "transform" else None)
    loader = ntukit.DataLoader(dataset, shuffle=True, timeout=0.5, window_videos=2)
    if stalled != "transform":
        monkeypatch.setattr(catalog if stalled == "Part" else window, stalled, stall)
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


def test_a_pass_goes_on_after_its_threads_have_stopped_at_exit():
    results = pools.prefetch((lambda i=i: time.sleep(0.01) or i for i in range(9)), 1)
    assert next(results) == 0
    for pool in list(pools._POOLS):
        if pool._name == "ntukit-sample":
            pool.stop()
    assert list(results) == list(range(1, 9))
