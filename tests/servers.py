"""Real servers on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest

from helpers import ROOT

USER, SECRET = "test-user", "very-secret-key"


class Web:
    """Records its requests. `fault(request, handler)` may answer in the server's place."""

    def __init__(self):
        self.requests, self.fault, self.url = [], None, None
        self.under_way = self.most_at_once = 0

    async def __call__(self, request, handler):
        self.requests.append((request.method, request.path))
        self.under_way += 1
        self.most_at_once = max(self.most_at_once, self.under_way)
        try:
            return await (self.fault(request, handler) if self.fault else handler(request))
        finally:
            self.under_way -= 1


@contextlib.contextmanager
def web_server(folder):
    pytest.importorskip("aiohttp")
    from benchmarks.web import serving

    with serving(folder, web := Web()) as web.url:
        yield web


def _free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def s3_server(folder):
    """MinIO. It gives the `storage_options` that reach it."""
    pytest.importorskip("s3fs")
    program = shutil.which("minio") or shutil.which("minio", path=ROOT / ".venv" / "minio" / "bin")
    if program is None:
        pytest.skip("needs minio, which `make test` installs with micromamba")
    address = _free_address()
    env = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    env.update(MINIO_UPDATE="off", MINIO_BROWSER="off", PATH=os.environ["PATH"])
    command = [program, "server", "--quiet", "--address", address, folder / "data"]
    server = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        for _ in range(600):
            with contextlib.suppress(OSError), direct.open(
                f"http://{address}/minio/health/cluster"
            ):
                break
            assert server.poll() is None
            time.sleep(0.1)
        yield {"key": USER, "secret": SECRET, "endpoint_url": f"http://{address}"}
    finally:
        server.kill()
        server.wait()
