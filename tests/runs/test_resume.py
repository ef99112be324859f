import errno
import os
import signal
import time

import pytest

from kneeoa import storage
from kneeoa.runs import finish
from kneeoa.runs.folder import RunFolder
from kneeoa.spreadsheet import read_csv
from kneeoa.training import checkpoints
from tests.support import kneeoa, same_weights, start, tiny, train

# Dropout, freezing, micro cuts, batch growth, a plateau and a cool-down all take part.
EVENTFUL = [
    *(
        "model.dropout=0.2",
        "model.freeze=1",
        "model.front_end_epochs=2",
        "data.batch_size=4",
        "trainer.max_epochs=20",
    ),
    *("stopping.micro.interval=2", "stopping.micro.evidence=0", "optim.cooldown=0.5"),
    *("stopping.macro.tolerance=9", "stopping.macro.window=8"),
]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "run"
    assert train(folder, *EVENTFUL) == 0
    history = read_csv(folder / "history.csv")
    assert len(history) == 5
    assert any(row["consumed"] != row["planned"] for row in history)
    return folder


def assert_resumes_to(reference, folder):
    assert not (folder / "metrics.json").exists()
    assert kneeoa("train", f"resume={folder}") == 0
    assert same_weights(reference, folder)
    ours, theirs = (
        [{**r, "seconds": 0} for r in read_csv(f / "history.csv")] for f in (folder, reference)
    )
    assert ours == theirs


def full_disk(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def fail_at_checkpoint(number, patch):
    saves = []

    def write(path, content):
        saves.append(path)
        with storage.replacing(path) as file:
            file.write(content[:100])
            if len(saves) == number:
                full_disk()
            file.write(content[100:])

    patch.setattr(checkpoints, "write_bytes", write)


@pytest.mark.parametrize("epoch", [1, 2, 3, 4, 5, "the results"])
def test_a_full_disk_at_any_epoch(epoch, unbroken, tmp_path, capsys):
    with pytest.MonkeyPatch.context() as patch:
        fail_at_checkpoint(epoch, patch)
        patch.setattr(finish, "write_json", full_disk)
        assert train(tmp_path / "run", *EVENTFUL) == 1
    said = capsys.readouterr().err
    assert "No space left" in said
    assert f"kneeoa train resume={tmp_path / 'run'}" in said
    assert_resumes_to(unbroken, (tmp_path / "run").rename(tmp_path / "moved"))


@pytest.mark.parametrize(
    ("number", "after"),
    [
        (signal.SIGKILL, "config.yaml"),
        (signal.SIGKILL, "history.csv"),
        (signal.SIGTERM, "checkpoints/last.ckpt"),
        (signal.SIGINT, "checkpoints/last.ckpt"),
    ],
)
def test_signals(number, after, unbroken, tmp_path):
    folder = tmp_path / "run"
    arguments = tiny(*EVENTFUL, "data.workers=1", f"hydra.run.dir={folder}")
    process = start(*arguments, start_new_session=True)
    while not (folder / after).exists() and process.poll() is None:
        time.sleep(0.005)
    os.killpg(process.pid, number)
    said, _ = process.communicate(timeout=60)
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number, said
        assert f"resume={folder}" in said
        assert "Traceback" not in said
    assert_resumes_to(unbroken, folder)


def test_resume_refuses_changed_data_other_settings_and_a_busy_folder(own_knees, tmp_path, capsys):
    folder = tmp_path / "run"
    with pytest.MonkeyPatch.context() as patch:
        fail_at_checkpoint(2, patch)
        assert train(folder, f"data.source={own_knees}", "trainer.max_epochs=2") == 1
    assert kneeoa("train", f"resume={folder}", "optim.lr=1") == 1
    assert "cannot take optim.lr=1" in capsys.readouterr().err
    with RunFolder(folder).claimed("run"):
        assert kneeoa("train", f"resume={folder}") == 1
    assert "Another process" in capsys.readouterr().err
    image = min(own_knees.glob("train/0/*"))
    hidden = image.rename(tmp_path / image.name)
    assert kneeoa("train", f"resume={folder}") == 1
    assert "have changed" in capsys.readouterr().err
    hidden.rename(image)
    moved = own_knees.rename(tmp_path / "elsewhere")
    assert kneeoa("train", f"resume={folder}", f"data.source={moved}") == 0
