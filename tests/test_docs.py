"""The docs' examples, on small data and for a short time."""

import re
import shlex
import sys

import pytest

import kneeoa
from kneeoa.cli import main
from kneeoa.spreadsheet import read_csv, write_csv
from tests.support import ROOT, metrics, other_knees, tiny


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_the_python_examples_run(run, knees, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "first").symlink_to(run)
    (tmp_path / "xrays").symlink_to(knees / "val" / "4")
    other_knees(tmp_path / "data", 1), other_knees(tmp_path / "other", 2)
    train = kneeoa.train
    monkeypatch.setattr(kneeoa, "train", lambda *given: train(*tiny(*given)), raising=False)
    names = {}
    for code in blocks("python.md", "python"):
        exec(code, names)
    assert names["found"].metrics["test"]["n"] == names["run"].metrics["test"]["n"]
    assert 0 <= names["scores"]["test_accuracy"] <= 1
    assert {grade.status for grade in names["grades"]} == {"ok"}
    assert names["trainer"].current_epoch < names["trainer"].max_epochs
    assert "plateaued" in names["stopping"].reason


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """A researcher's working folder."""
    folder = tmp_path_factory.mktemp("bench")
    (folder / "ideas.py").write_text(blocks("extending.md", "python")[0])
    for seed, name in enumerate(("north", "south", "east"), 1):
        other_knees(folder / name, seed)
    sites = {"A": "north", "B": "south"}
    rows = [
        {"path": path, "KL": path.parent.name, "patient": path.name[:7], "site": site}
        for site, name in sites.items()
        for path in sorted((folder / name).rglob("*.png"))
    ]
    write_csv(folder / "sites.csv", rows)
    return folder


@pytest.mark.parametrize("recipe", blocks("extending.md", "sh"), ids=lambda text: text[13:30])
def test_the_recipes_for_own_parts_run(recipe, bench, tmp_path, monkeypatch):
    monkeypatch.chdir(bench)
    monkeypatch.delitem(sys.modules, "ideas", raising=False)
    for number, line in enumerate(recipe.splitlines()):
        _, command, *arguments = shlex.split(line)
        for name in ("wandb", "mlflow"):
            if f"logger={name}" in arguments:
                pytest.importorskip(name)
        if command == "compare":
            assert main([command, *arguments]) == 0
            rows = read_csv(bench / "comparison/comparison.csv")
            assert [len(row["runs"].split()) for row in rows] == [3, 3]
            assert any("east" in name and value for name, value in rows[1].items())
            continue
        folder = tmp_path / str(number)
        if "hydra.sweep.dir" not in line:
            arguments.append(f"hydra.{'sweep' if '-m' in arguments else 'run'}.dir={folder}")
        arguments = tiny(*arguments)
        if "model=custom" in arguments:
            arguments.remove("model.backbone=test_resnet")
        assert main([command, *arguments]) == 0, line
        if "-m" not in arguments:
            assert metrics(folder)["test"]["n"] > 0


def test_the_notebook_runs(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}}).execute()
    (run,) = (tmp_path / "runs").iterdir()
    assert metrics(run)["test"]["qwk"] > 0.5
    assert "KL" in notebook.cells[-1].outputs[-1].data["text/plain"]


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
                assert anchor in slugs, (page, name, anchor)


@pytest.mark.parametrize(
    "command", ["audit", "predict", "review", "adapt", "evaluate", "compare", "export", "train"]
)
def test_help(command, capsys):
    with pytest.raises(SystemExit) as ended:
        main([command, "--help"])
    assert ended.value.code == 0
    assert f"kneeoa {command}" in capsys.readouterr().out
