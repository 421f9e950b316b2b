"""Wine 8 hangs on the empty message with which a process pool wakes itself."""

import sys

if sys.platform == "win32":
    from concurrent.futures import process

    process._ThreadWakeup.wakeup = lambda self: self._closed or self._writer.send_bytes(b".")
