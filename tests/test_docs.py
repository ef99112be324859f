import re

import pytest

from kneeoa.cli import main
from tests.support import ROOT


def test_the_python_examples_run(run, knees, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "first").symlink_to(run)
    (tmp_path / "xrays").symlink_to(knees / "val" / "4")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S):
        exec(code, names)
    assert {grade.status for grade in names["grades"]} == {"ok"}
    assert names["trainer"].current_epoch < names["trainer"].max_epochs
    assert "plateaued" in names["stopping"].reason


@pytest.mark.parametrize("command", ["audit", "predict", "evaluate", "compare", "export", "train"])
def test_help(command, capsys):
    with pytest.raises(SystemExit) as ended:
        main([command, "--help"])
    assert ended.value.code == 0
    assert f"kneeoa {command}" in capsys.readouterr().out
