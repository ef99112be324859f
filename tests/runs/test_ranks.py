"""Two gloo ranks on loopback."""

import signal
import subprocess
import sys
import time

import pytest

from kneeoa.spreadsheet import read_csv
from kneeoa.training.checkpoints import read_checkpoint
from tests.support import ROOT, kneeoa, metrics, same_weights, start, tiny

# 15 validation images do not divide between two ranks.
OPTIONS = [
    *("trainer=ddp", "data.batch_size=2", "model.front_end_epochs=2", "trainer.max_epochs=5"),
    *("stopping.micro.interval=2", "stopping.micro.evidence=0", "data.phantoms=100"),
]


@pytest.fixture(scope="module", autouse=True)
def loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="module")
def by_torchrun(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun") / "run"
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [ROOT / "train.py", *tiny(*OPTIONS, f"hydra.run.dir={folder}")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Stopped:") == 1
    return folder


def test_ranks_agree_and_count_every_image_once(by_torchrun):
    history, found = read_csv(by_torchrun / "history.csv"), metrics(by_torchrun)
    assert any(int(row["consumed"]) < int(row["planned"]) for row in history)
    checkpoint = read_checkpoint(by_torchrun / "checkpoints/last.ckpt")
    steps = sum(int(row["consumed"]) // (2 * int(row["batch_size"])) for row in history)
    assert checkpoint["global_step"] == steps
    assert found["val"]["n"] % 2 == 1
    best = history[found["best_epoch"] - 1]
    assert float(best["val_accuracy"]) == pytest.approx(found["val"]["accuracy"])
    assert float(best["val_mae"]) == pytest.approx(found["val"]["mae"])


def test_a_ddp_sweep_resumes_to_the_same_weights(by_torchrun, tmp_path):
    folder = tmp_path / "sweep"
    process = start("-m", *tiny(*OPTIONS, f"hydra.sweep.dir={folder}"))
    while not (folder / "0/checkpoints/last.ckpt").exists() and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(signal.SIGTERM)
    said, _ = process.communicate(timeout=100)
    assert process.returncode == 128 + signal.SIGTERM, said
    assert f"resume={folder}" in said
    assert len(read_csv(folder / "0/history.csv")) < 5
    assert kneeoa("train", f"resume={folder}") == 0
    assert same_weights(by_torchrun, folder / "0")
