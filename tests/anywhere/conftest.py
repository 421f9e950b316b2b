import zipfile

import fsspec
import pytest

from helpers import zip_folder
from servers import ftp_server, hub_server, s3_server, sftp_server, web_server


@pytest.fixture
def web(own_store):
    """A server whose `store_url` leads to `own_store`."""
    with web_server(own_store.path.parent) as server:
        server.store_url = f"{server.url}/{own_store.path.name}"
        server.place = server.store_url, None
        yield server


@pytest.fixture(scope="session")
def s3(store, tmp_path_factory):
    """The options that reach s3://lab/ntu.zarr and s3://lab/ntu.zip."""
    folder = tmp_path_factory.mktemp("minio")
    with pytest.MonkeyPatch.context() as patch, s3_server(folder) as options:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        system = fsspec.filesystem("s3", **options)
        system.mkdir("lab")
        system.put(str(store.path), "lab/ntu.zarr", recursive=True)
        system.put(str(zip_folder(store.path, folder / "ntu.zip")), "lab/ntu.zip")
        yield options


@pytest.fixture
def ftp(own_store):
    with ftp_server(own_store.path.parent) as server:
        server.place = f"{server.url}/{own_store.path.name}", None
        yield server


@pytest.fixture
def sftp(own_store):
    with sftp_server(own_store.path.parent) as server:
        options = {"look_for_keys": False, "allow_agent": False}
        server.place = f"{server.url}/{own_store.path.name}", options
        yield server


@pytest.fixture
def hub(own_store):
    with hub_server(own_store.path.parent) as server:
        server.place = f"hf://datasets/lab/ntu/{own_store.path.name}", server.options
        yield server


@pytest.fixture
def elsewhere(request, own_store, tmp_path):
    """The path and the `storage_options` of a copy of `store`, such as "web" or "s3 zip"."""
    server, _, form = request.param.partition(" ")
    if server == "s3":
        return f"s3://lab/ntu.{form or 'zarr'}", request.getfixturevalue("s3")
    if form == "deflated":
        zip_folder(own_store.path, tmp_path / form, zipfile.ZIP_DEFLATED, "")
    elif form:
        zip_folder(own_store.path, tmp_path / form, zipfile.ZIP_STORED, "data/ntu.zarr/")
    if server == "local":
        return tmp_path / form if form else own_store.path.as_uri(), None
    url, options = request.getfixturevalue(server).place
    return f"{url.rpartition('/')[0]}/{form}" if form else f"{url}/", options
