"""Whether DALI can address a bucket by its host name. The name server is made up, so nothing is looked up."""

import runpy
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

import loaderkit
from loaderkit.errors import Unsupported, UserError

S3_MODULE = Path(loaderkit.__file__).parent / "libraries" / "dali" / "s3.py"


@pytest.mark.parametrize(
    ("errno", "raised", "words"),
    [(socket.EAI_NONAME, Unsupported, "is unknown"), (socket.EAI_AGAIN, UserError, "try again")],
)
def test_only_an_unknown_host_is_unsupported(monkeypatch, errno, raised, words):
    def fail(host, port):
        raise socket.gaierror(errno, "made up")

    settings_for = runpy.run_path(str(S3_MODULE))["settings_for"]  # importing its package would need DALI
    monkeypatch.setattr(socket, "getaddrinfo", fail)
    access = SimpleNamespace(endpoint="http://storage.invalid", addressing_style=None)
    with pytest.raises(raised, match=f"photos.storage.invalid.*{words}"):
        settings_for(SimpleNamespace(remote=True, s3=access, store="s3://photos/train"))
