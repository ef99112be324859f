import os
import shutil
import socket
import sys
from contextlib import redirect_stderr, suppress

import pytest
from hypothesis import settings

from kneeoa.data.phantoms import MARKER, write_phantoms
from tests.support import metrics, train

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# TensorBoard's absl closes the stderr that it first saw when a library such as submitit configures
# logging, unless that is the real one.
with suppress(ImportError), redirect_stderr(sys.__stderr__):
    import absl.logging  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Private caches, no user data, the CPU, and no connection beyond loopback."""
    resolve = socket.getaddrinfo

    def local_only(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost", None), f"a test tried to reach {host}"
        return resolve(host, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KNEEOA_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.delenv("KNEEOA_DATA", raising=False)
        patch.setattr(socket, "getaddrinfo", local_only)
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(scope="session")
def knees(tmp_path_factory):
    """About 160 phantoms in the Kaggle layout, posing as a user's files. Do not change them."""
    folder = tmp_path_factory.mktemp("knees")
    write_phantoms(folder, 160)
    (folder / MARKER).unlink()
    return folder


@pytest.fixture
def own_knees(knees, tmp_path):
    return shutil.copytree(knees, tmp_path / "knees")


@pytest.fixture(scope="session")
def run(isolated, knees, tmp_path_factory):
    """A finished 5-class run with its report. Do not change it."""
    folder = tmp_path_factory.mktemp("runs") / "run"
    options = [
        "optim.lr=0.005",
        "stopping.macro.confirm=9",
        "stopping.macro.warmup=1",
        "stopping.macro.batch_growth=1.5",
        "trainer.max_epochs=4",
        "data.epoch_passes=6",
    ]
    assert train(folder, f"data.source={knees}", *options, "report.pages=true") == 0
    # Tests of what a model answers need one that looks at the image.
    assert metrics(folder)["val"]["qwk"] > 0.6
    return folder
