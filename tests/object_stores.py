"""Fixtures for object stores, all on loopback.

`gs` and `s3` are other people's emulators, and give the URL of a bucket. `store` is each
of our own mocks in turn, which count requests and inject faults; see store_mocks.py.
"""

import contextlib
import datetime
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pyarrow import fs
from store_mocks import Store

from recordkit._fs import storage, stores


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def serve(port, *arguments):
    """Starts Python with `arguments`, and waits until it listens on `port`."""
    process = subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return process
        time.sleep(0.1)
    raise AssertionError(f"{arguments} did not start")


def upload(path, content):
    text = json.dumps(content) if isinstance(content, dict) else content
    with storage.open_output(path) as file:
        file.write(text.encode())
    return path


def _point_gcs_at(endpoint, monkeypatch):
    """With a token that lasts, no client looks for credentials elsewhere."""
    user = dict.fromkeys(
        ("client_id", "client_secret", "refresh_token", "token"), "none"
    )
    user |= {
        "type": "authorized_user",
        "expiry": "2999-01-01T00:00:00Z",
        "token_uri": f"{endpoint}/token",
    }
    Path("credentials.json").write_text(json.dumps(user))
    credentials = os.path.abspath("credentials.json")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", credentials)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "test")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint)
    stores.CACHE.clear()


def _point_s3_at(endpoint, monkeypatch):
    for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(key, "none")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    stores.CACHE.clear()


@pytest.fixture
def gs(monkeypatch):
    port = free_port()
    _point_gcs_at(f"http://127.0.0.1:{port}", monkeypatch)
    script = Path(__file__).parent / "gcs_emulator.py"
    with serve(port, str(script), str(port)) as process:
        yield "gs://bucket"
        process.kill()


@pytest.fixture
def s3(monkeypatch):
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    _point_s3_at(endpoint, monkeypatch)
    script = Path(__file__).parent / "s3_emulator.py"
    with serve(port, str(script), str(port)) as process:
        system = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
        system.create_dir("bucket")
        yield "s3://bucket"
        process.kill()


@contextlib.contextmanager
def _mock(scheme, monkeypatch):
    with contextlib.closing(Store(scheme)) as server:
        point_at = _point_gcs_at if scheme == "gs" else _point_s3_at
        point_at(server.endpoint, monkeypatch)
        yield server


@pytest.fixture(params=["gs", "s3"])
def store(request, monkeypatch):
    with _mock(request.param, monkeypatch) as server:
        yield server


@pytest.fixture
def gs_store(monkeypatch):
    with _mock("gs", monkeypatch) as server:
        yield server


@pytest.fixture
def s3_store(monkeypatch):
    with _mock("s3", monkeypatch) as server:
        yield server


@pytest.fixture
def impatient(monkeypatch):
    """Clients give up at once."""
    monkeypatch.setattr(stores, "_GCS_PATIENCE", datetime.timedelta(seconds=1))
    monkeypatch.setattr(stores, "_S3_ATTEMPTS", 1)
