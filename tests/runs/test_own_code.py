"""An edit to a user's part makes it another part."""

import sys

import pytest

from kneeoa.spreadsheet import read_csv
from tests.runs.test_resume import fail_at_checkpoint
from tests.support import kneeoa, sweep, train

IDEA = """
from torch import nn
import idea_help

POWER = 1


class Loss(nn.Module):
    def forward(self, logits, targets):
        return idea_help.scaled(nn.functional.cross_entropy(logits, targets)) ** POWER
"""
OWN = ["loss=custom", "loss.criterion._target_=idea.Loss", "trainer.max_epochs=2"]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Saves the files, and forgets them as a new process would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def save(idea=IDEA, factor=1):
        (tmp_path / "idea.py").write_text(idea)
        (tmp_path / "idea_help.py").write_text(f"def scaled(loss):\n    return {factor} * loss\n")
        for name in ("idea", "idea_help"):
            sys.modules.pop(name, None)

    save()
    yield save
    save()


def test_resume_and_compare_notice_an_edit_and_nothing_else(write, tmp_path, capsys):
    with pytest.MonkeyPatch.context() as patch:
        fail_at_checkpoint(2, patch)
        assert train("runs/a", *OWN) == 1
    for edit in ({"idea": IDEA.replace("POWER = 1", "POWER = 2")}, {"factor": 2}):
        write(**edit)
        assert kneeoa("train", "resume=runs/a") == 1
        assert "The code of idea.Loss has changed" in capsys.readouterr().err
    assert train("runs/b", *OWN) == 0
    write(f"# A comment\n{IDEA}\nclass Another: ...\n")
    assert kneeoa("train", "resume=runs/a") == 0
    assert train("runs/c", *OWN, "seed=1") == 0
    assert kneeoa("compare", "runs", "--out", "out") == 0
    rows = read_csv(tmp_path / "out/comparison.csv")
    assert sorted(len(row["runs"].split()) for row in rows) == [1, 2]
    assert {row["code"] for row in rows} == {"code A", "code B"}


def test_a_resumed_sweep_trains_edited_jobs_again(write, tmp_path):
    assert sweep("sweep", *OWN) == 0
    write()
    assert kneeoa("train", "resume=sweep") == 0
    assert not [*tmp_path.glob("sweep/*superseded*")]
    write(factor=2)
    assert kneeoa("train", "resume=sweep") == 0
    assert (tmp_path / "sweep/0.superseded-1").exists()
