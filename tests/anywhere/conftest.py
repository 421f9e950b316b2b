import zipfile

import fsspec
import pytest

from helpers import zip_folder
from servers import s3_server, web_server


@pytest.fixture
def web(own_store):
    """A server whose `store_url` leads to `own_store`."""
    with web_server(own_store.path.parent) as server:
        server.store_url = f"{server.url}/{own_store.path.name}"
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


@pytest.fixture(
    params=["zip", "deflated zip", "file", "HTTP", "zip over HTTP", "cached HTTP", "S3", "S3 zip"]
)
def elsewhere(request, own_store, tmp_path):
    """The path and the `storage_options` of a copy of `store`."""
    kind, archive = request.param, tmp_path / "ntu.zip"
    if "S3" in kind:
        return f"s3://lab/ntu.{'zip' if 'zip' in kind else 'zarr'}", request.getfixturevalue("s3")
    method = zipfile.ZIP_DEFLATED if "deflated" in kind else zipfile.ZIP_STORED
    zip_folder(own_store.path, archive, method, "" if "deflated" in kind else "data/ntu.zarr/")
    if "HTTP" not in kind:
        return own_store.path.as_uri() if kind == "file" else archive, None
    web = request.getfixturevalue("web")
    if "cached" in kind:
        return f"simplecache::{web.store_url}", {"cache_storage": str(tmp_path / "cache")}
    return f"{web.url}/ntu.zip" if "zip" in kind else f"{web.store_url}/", None
