"""Trying a read again, and waiting for one, without ever keeping the program from ending.

Python joins the threads of a pool when it exits. So a call that can stall runs on a daemon thread
or an event loop, and whoever waits for it looks up now and then to see whether the program is over.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import tenacity

from ntukit._core.errors import StoreError

_Result = TypeVar("_Result")
PAUSES_S = (0.0, 0.05, 0.25, 1.0)  # between the tries of one read
MOST_PAUSES_S = 600  # in all, with those that a server asks for
_LOOK_UP_EVERY_S = 0.5
_HAS_GIVEN_UP = threading.Event()  # Then the reads that still stand in a queue fail at once.
_GIVEN_UP = "A read was given up, because the program is ending."


def with_retries(
    read: Callable[[], _Result],
    passing: tuple[type[Exception], ...],
    doubtful: tuple[type[Exception], ...] = (),
    before_pause: Callable[[Any], None] | None = None,
) -> _Result:
    """The one policy, for disks and for servers. The last error is raised as it is.

    An error that may be `passing` gets five tries, and a `doubtful` one gets a second. One with a
    `pause_s` gets that pause, and does not count as a try.
    """
    try:
        return read()  # Through tenacity, this would add half to the time of reading a frame.
    except passing + doubtful as error:
        first_failure = [error]
    pauses, second_look = iter(PAUSES_S), iter([0.0])

    def attempt() -> _Result:
        if first_failure:
            raise first_failure.pop()
        return read()

    def pause_s(state: Any) -> float:
        error = state.outcome.exception()
        if isinstance(error, doubtful):
            return next(second_look, math.inf)
        return getattr(error, "pause_s", None) or next(pauses, math.inf)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(passing + doubtful),
        wait=pause_s,
        stop=lambda state: state.idle_for + state.upcoming_sleep > MOST_PAUSES_S,
        before_sleep=before_pause,
        sleep=_sleep,
        reraise=True,
    )(attempt)


def _give_up_at_exit() -> None:
    # From Python 3.12 on, the main thread counts as alive while it joins a pool's threads.
    if getattr(threading, "_SHUTTING_DOWN", False) or not threading.main_thread().is_alive():
        _HAS_GIVEN_UP.set()
        raise StoreError(_GIVEN_UP)


def _sleep(seconds: float) -> None:
    steps = math.ceil(seconds / _LOOK_UP_EVERY_S)
    for _ in range(steps):
        time.sleep(seconds / steps)
        _give_up_at_exit()


def result_of(future: concurrent.futures.Future[_Result]) -> _Result:
    try:
        while not _HAS_GIVEN_UP.is_set():
            with contextlib.suppress(concurrent.futures.TimeoutError):
                future.exception(_LOOK_UP_EVERY_S)
            if future.done():
                return future.result()
            _give_up_at_exit()
        raise StoreError(_GIVEN_UP)
    finally:
        future.cancel()  # As after Ctrl-C. It does nothing to one that is done.


def on_daemon_thread(call: Callable[[], _Result]) -> _Result:
    future: concurrent.futures.Future[_Result] = concurrent.futures.Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="ntukit-request", daemon=True).start()
    return result_of(future)
