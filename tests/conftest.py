import os
import threading
from pathlib import Path

import pytest
from dataflow_stand_in import NO_INDEX, Dataflow
from hypothesis import HealthCheck, settings

# Cloud clients probe metadata addresses unless told not to.
# This runs before any of them is imported.
os.environ.update(
    NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="2"
)

pytest_plugins = ["object_stores", "quicker_beam"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def corpus():
    if not os.environ.get("RECORDKIT_CORPUS"):
        pytest.skip("RECORDKIT_CORPUS is not set")
    return Path(os.environ["RECORDKIT_CORPUS"]).resolve()


@pytest.fixture
def cases(corpus):
    """The files of known faults, which lie beside the corpus."""
    return corpus.parent / "cases"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Every test works in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_pieces(monkeypatch):
    """Cuts even tiny inputs into many pieces and blocks."""
    monkeypatch.setattr("recordkit._sources.scanning.piece_bytes", lambda total: 700)
    monkeypatch.setattr("recordkit._dataset.writer._BLOCK_BYTES", 500)
    for module in ("csv.reader", "csv.scan", "parquet"):
        monkeypatch.setattr(f"recordkit._sources.{module}.BLOCK_BYTES", 256)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, stdout and stderr."""
    from recordkit._cli.main import main

    return lambda *arguments: (
        main([str(argument) for argument in arguments]),
        *capsys.readouterr(),
    )


@pytest.fixture
def dataflow(gs, monkeypatch):
    """A stand-in for the service, on the bucket `gs`. Neither side has a package index."""
    from recordkit._fs.storage import read_bytes

    def download(url):
        return read_bytes(url.replace("storage.googleapis.com/", "gs://"))

    for name, value in NO_INDEX.items():
        monkeypatch.setenv(name, value)
    with Dataflow(gs, download) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
