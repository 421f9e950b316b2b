"""Servers on loopback."""

import contextlib
import os
import shutil
import socket
import socketserver
import subprocess
import threading
import time
import urllib.parse
import urllib.request

import pytest

from helpers import ROOT

USER, SECRET = "test-user", "very-secret-key"
PASSWORD = f"{SECRET}/@"
LOGIN = f"{USER}:{urllib.parse.quote(PASSWORD, safe='')}"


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


@contextlib.contextmanager
def ftp_server(folder):
    """It has a `url` with its login. While it `is_busy`, it starts no transfer."""
    pytest.importorskip("pyftpdlib")
    from pyftpdlib import authorizers, handlers, ioloop, servers

    class Handler(handlers.FTPHandler):
        authorizer, auth_failed_timeout = authorizers.DummyAuthorizer(), 0

        def ftp_RETR(self, file):
            return self.respond("425 No connection.") if server.is_busy else super().ftp_RETR(file)

    def serve():
        while not is_over.is_set():
            server.ioloop.loop(0.05, blocking=False)
        server.close_all()

    Handler.authorizer.add_user(USER, PASSWORD, str(folder))
    server, is_over = (
        servers.FTPServer(("127.0.0.1", 0), Handler, ioloop.IOLoop()),
        threading.Event(),
    )
    server.url, server.is_busy = f"ftp://{LOGIN}@127.0.0.1:{server.address[1]}", False
    (thread := threading.Thread(target=serve)).start()
    try:
        yield server
    finally:
        is_over.set()
        thread.join()


@contextlib.contextmanager
def sftp_server(folder):
    """It has a `url` with its login, and counts the bytes `sent`. It reads only when `is_awake`."""
    paramiko = pytest.importorskip("paramiko")

    class Gate(paramiko.ServerInterface):
        def check_auth_password(self, *login):
            return paramiko.AUTH_SUCCESSFUL if login == (USER, PASSWORD) else paramiko.AUTH_FAILED

        def check_channel_request(self, kind, number):
            return paramiko.OPEN_SUCCEEDED

    class Handle(paramiko.SFTPHandle):
        def read(self, offset, length):
            server.is_awake.wait()
            data = super().read(offset, length)
            server.sent += len(data)
            return data

    class Files(paramiko.SFTPServerInterface):
        def stat(self, path):
            if not (folder / path[1:]).exists():
                return paramiko.SFTP_NO_SUCH_FILE
            return paramiko.SFTPAttributes.from_stat((folder / path[1:]).stat())

        def open(self, path, flags, attributes):
            if not (folder / path[1:]).is_file():
                return paramiko.SFTP_NO_SUCH_FILE
            handle = Handle()
            handle.readfile = (folder / path[1:]).open("rb")
            return handle

    class Session(socketserver.BaseRequestHandler):
        def handle(self):
            server.sessions.append(session := paramiko.Transport(self.request))
            session.add_server_key(key)
            session.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
            session.start_server(server=Gate())
            session.join()

    key = paramiko.ECDSAKey.generate()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Session) as server:
        server.url = f"sftp://{LOGIN}@127.0.0.1:{server.server_address[1]}"
        server.sent, server.sessions, server.is_awake = 0, [], threading.Event()
        server.is_awake.set()
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.is_awake.set()
            server.shutdown()
            for session in server.sessions:
                session.close()


@contextlib.contextmanager
def hub_server(folder):
    """A mock of Hugging Face, with `folder` as hf://datasets/lab/ntu. It counts bytes `sent`."""
    pytest.importorskip("huggingface_hub")
    from aiohttp import web

    def entry(path):
        kind, name = "file" if path.is_file() else "directory", path.relative_to(folder).as_posix()
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": "0"}

    async def answer(request, handler):
        _, is_listing, name = request.path.partition("/tree/main")
        if is_listing and (path := folder / name.lstrip("/")).is_dir():
            return web.json_response([entry(each) for each in path.iterdir()])
        if is_listing:
            return web.Response(status=404, headers={"X-Error-Code": "EntryNotFound"})
        if request.path == "/api/datasets/lab/ntu":
            return web.json_response({"id": "lab/ntu"})
        if request.path.startswith("/api/"):
            return web.Response(status=401, headers={"X-Error-Code": "RepoNotFound"})
        body = (folder / request.path.partition("/resolve/main/")[2]).read_bytes()[
            request.http_range
        ]
        server.sent += len(body)
        return web.Response(status=206, body=body)

    with web_server(folder) as server:
        server.fault, server.sent = answer, 0
        server.options = {"endpoint": server.url, "token": False}
        yield server
