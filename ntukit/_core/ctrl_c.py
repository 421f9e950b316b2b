"""Keeping Ctrl-C out of code that it would leave in a bad state."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def ctrl_c_held() -> Iterator[None]:
    """Put off Ctrl-C until the end, and keep it from the processes started meanwhile.

    A new process inherits this thread's mask, which Windows lacks. But another thread can still
    take the signal, and Python would then raise it here, so the handler is replaced as well.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed, set_mask = [], getattr(signal, "pthread_sigmask", None)
    handler = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    mask = set_mask and set_mask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        if set_mask:
            set_mask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)
