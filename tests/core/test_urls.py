"""What is left of a URL when it is shown."""

from pathlib import PurePosixPath, PureWindowsPath

import pytest

from ntukit._core.urls import hide_secrets, shown, without_secrets

HIDDEN = {
    "https://ann:secret@host:8080/a.zarr": "https://host:8080/a.zarr",
    "https://ann@lab.org:se@cret@host/a@b": "https://host/a@b",
    "HTTPS://secret@host/a": "HTTPS://host/a",
    "sftp://ann:se/cr et@host/a": "sftp://host/a",
    "ftp://ann:/secret@host/a": "ftp://host/a",
    "https://ann:se?cr#et@host/a": "https://host/a",
    "https://host:80?mail=ann@lab.org&key=secret": "https://host:80",
    "https://host/a.zip?X-Signature=se%2Fcr'et&b=c:d@e": "https://host/a.zip",
    "simplecache::http://ann:secret@[::1]:80/a": "simplecache::http://[::1]:80/a",
    "https://ann:secr": "https://",
}
PLAIN = [
    "abfs://container@account/a",
    "sftp://ann@host:22/a",
    "hf://datasets/lab/ntu@v1/a",
    "https://host",
    "http://[::1]:80",
    "file:///data/a:b@c?d",
    "C:/data/a:b@c?d",
    "downloads/s00?.zip",
]


@pytest.mark.parametrize(("url", "left"), [*HIDDEN.items(), *zip(PLAIN, PLAIN)])
def test_a_url_loses_its_secrets_and_nothing_else(url, left):
    sentence = "{0}: it failed. Is '{0}' right?"
    assert (shown(url), hide_secrets(sentence.format(url))) == (left, sentence.format(left))


@pytest.mark.parametrize("kind", [PurePosixPath, PureWindowsPath])
def test_so_does_one_that_a_path_has_spoilt(kind):
    path = kind("https://ann:secret@host/a?key=secret")
    assert "secret" not in shown(path) + hide_secrets(f"{kind('/home') / path} {str(path)!r}")


def test_settings_lose_them_at_any_depth():
    url, folder = "https://ann:secret@host/a", PurePosixPath("data")
    settings = {"a": [(url, 1)], "b": {"storage_options": {}, "c": PurePosixPath(url), "d": folder}}
    expected = {"a": [("https://host/a", 1)], "b": {"c": "https:/host/a", "d": folder}}
    assert without_secrets(settings) == expected
