import json
import shutil
from statistics import fmean, stdev

import pytest
import yaml

from kneeoa.evaluation.results import read_predictions, write_predictions
from kneeoa.reports import markup
from kneeoa.reports.report import write_report
from kneeoa.reports.scores import print_metrics
from kneeoa.runs.compare import compare_sweep
from kneeoa.runs.labels import Labels
from kneeoa.spreadsheet import read_csv
from kneeoa.storage import marker
from kneeoa.tasks import load_task
from tests.support import kneeoa, metrics, sweep, train


@pytest.fixture(scope="module")
def jobs(knees, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare") / "sweep"
    options = [f"data.source={knees}", "trainer.max_epochs=3", "optim.lr=0.00001,0.01", "seed=0,1"]
    assert sweep(folder, *options) == 0
    return folder


def test_means_spreads_and_paired_differences(jobs):
    rows = read_csv(jobs / "comparison/comparison.csv")
    assert [key for key in rows[0] if "." in key] == ["optim.lr"]
    means = []
    for row in rows:
        values = [metrics(jobs / job)["val"]["qwk"] for job in row["runs"].split()]
        assert (float(row["val_qwk"]), float(row["val_qwk_sd"])) == pytest.approx(
            (fmean(values), stdev(values))
        )
        means.append(fmean(values))
    low, delta, high = (float(rows[1][f"val_qwk_delta{end}"]) for end in ("_low", "", "_high"))
    assert low < delta == pytest.approx(means[1] - means[0], abs=1e-6)
    assert delta < min(0, high)
    assert {path.stem for path in jobs.glob("comparison/figures/*")} == {
        "accuracy-by-epoch",
        "metrics-set-1",
    }


def test_test_scores_never_rank(jobs, tmp_path):
    copy = shutil.copytree(jobs, tmp_path / "sweep")
    before = [row["runs"] for row in read_csv(jobs / "comparison/comparison.csv")]
    for runs, value in zip(before, (0.0, 1.0), strict=True):
        for job in runs.split():
            found = metrics(copy / job)
            found["test"] |= {"qwk": value, "accuracy": value}
            (copy / job / "metrics.json").write_text(json.dumps(found))
    assert kneeoa("compare", copy, "--out", tmp_path / "out") == 0
    assert [row["runs"] for row in read_csv(tmp_path / "out/comparison.csv")] == before


def test_other_data_and_other_tasks_are_never_paired(run, knees, tmp_path):
    assert train(tmp_path / "task", f"data.source={knees}", "task=oa") == 0
    assert train(tmp_path / "data", f"data.source={knees}", "data.splits=new") == 0
    assert (
        kneeoa("compare", run, tmp_path / "task", tmp_path / "data", "--out", tmp_path / "out") == 0
    )
    rows = read_csv(tmp_path / "out/comparison.csv")
    assert [(row["set"], row["val_qwk_delta"]) for row in rows] == [("1", ""), ("2", ""), ("3", "")]


def test_folds_pool_into_one_report(knees, tmp_path):
    assert (
        sweep(tmp_path / "cv", f"data.source={knees / 'train'}", "data.folds=3", "data.fold=0,1,2")
        == 0
    )
    pooled = tmp_path / "cv/comparison/pooled-row-1"
    paths = sorted(row["path"] for row in read_csv(pooled / "predictions.csv"))
    assert paths == sorted(map(str, knees.glob("train/*/*")))
    folds = [metrics(tmp_path / "cv" / fold)["test"] for fold in "012"]
    right = sum(fold["accuracy"] * fold["n"] for fold in folds)
    assert metrics(pooled)["test"]["accuracy"] == pytest.approx(right / len(paths))
    assert "Pooled over 3 folds" in (pooled / "report.html").read_text()


def configure(job, **groups):
    config = yaml.safe_load((job / "config.yaml").read_text())
    for group, own in groups.items():
        config[group] = config.get(group, {}) | own
    (job / "config.yaml").write_text(yaml.safe_dump(config))


def test_nothing_that_is_written_names_a_person(jobs, tmp_path, monkeypatch, capsys):
    first, second, failed = (
        shutil.copytree(jobs / "0", tmp_path / f"runs/Doe {name}") for name in "abc"
    )
    configure(first, data={"source": ["/Doe", "b"], "where": {"Doe": "x", "id": 9003175}})
    configure(second, callbacks={"hook": {"_target_": "ideas.Hook", "by": {"J. Doe": 1}}})
    configure(failed, data={"source": [9003175]})
    (failed / "failure.json").write_text(json.dumps({"error": "/Doe.png is broken"}))
    legends = []
    monkeypatch.setattr("kneeoa.reports.figures.save", lambda a, *_: legends.append(a.get_legend()))
    assert kneeoa("compare", tmp_path / "runs", "--out", tmp_path / "out") == 0
    texts = [path.read_text() for path in (tmp_path / "out").glob("comparison.*")]
    texts += [text.get_text() for legend in legends for text in legend.get_texts()]
    assert len(texts) == 7 and not any("Doe" in text or "9003175" in text for text in texts)
    rows = read_csv(tmp_path / "out/comparison.csv")
    assert [row["data.source"] for row in rows] == ["source A", "source B", "source C"]
    assert (rows[1]["callbacks.hook._target_"], rows[2]["status"]) == (
        "ideas.Hook",
        "failed: reason A",
    )
    assert "/Doe.png is broken" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("key", "value", "public"),
    [
        ("optim.lr", 0.01, True),
        ("optim.name", "adam", True),
        ("data.band", [64, 192], True),
        ("data.framing", "locate", True),
        ("data.splits", "new", True),
        ("data.exclude", [], True),
        ("model.weights", "densenet121.ra_in1k", True),
        ("data.transforms", [{"_target_": "albumentations.CLAHE", "p": 0.5}], True),
        ("data.transforms", [{"_target_": "ideas.Match", "reference": "doe.png"}], False),
        ("data.exclude", ["adam"], False),
        ("data.patient_pattern", "(Doe)", False),
        ("data.splits", "runs/doe", False),
        ("model.weights", "doe.pt", False),
        ("model.network._target_", "/home/doe/ideas.Net", False),
        ("trainer.default_root_dir", "doe", False),
    ],
)
def test_which_settings_are_shown(key, value, public):
    wanted = str(value) if public else f"{key.rpartition('.')[2]} A"
    assert Labels().setting(key, value) == wanted


def test_a_sweep_passes_over_a_comparison_that_it_cannot_replace(jobs, tmp_path):
    copy = shutil.copytree(jobs, tmp_path / "sweep")
    marker(copy / "comparison", "compare").write_bytes(b"")  # as release 0.4 left it
    (copy / "comparison/comparison.md").write_text("mine")
    assert compare_sweep(copy) == compare_sweep(copy) == 0
    assert sorted(path.name for path in copy.glob("comparison*")) == ["comparison", "comparison-2"]
    assert (copy / "comparison/comparison.md").read_text() == "mine"


def add_external(job, name, fingerprint):
    """Stores the run's test split once more, as an external test set."""
    found, record = metrics(job), json.loads((job / "run.json").read_text())
    found.setdefault("external", {})[name] = found["test"] | {"data": found["data"]}
    record["data_fingerprint"][f"external/{name}"] = fingerprint
    (job / "metrics.json").write_text(json.dumps(found))
    (job / "run.json").write_text(json.dumps(record))
    parts = read_predictions(job, load_task("5class"))
    write_predictions(job, parts | {f"external/{name}": parts["test"]})
    configure(job, data={"external": {name: f"/data/{job.name}"}})


def test_external_sets_are_compared_where_they_are_the_same(jobs, tmp_path):
    copy = shutil.copytree(jobs, tmp_path / "sweep")
    for job in range(4):
        add_external(copy / str(job), "north", "same")
        add_external(copy / str(job), "by-row", str(job // 2))
        add_external(copy / str(job), "by-run", str(job))
    assert kneeoa("compare", copy, "--out", tmp_path / "out") == 0
    rows, before = (read_csv(f / "comparison.csv") for f in (tmp_path / "out", jobs / "comparison"))
    assert [{k: v for k, v in row.items() if "external" not in k} for row in rows] == before
    for end in ("", "_sd", "_delta", "_delta_low"):
        assert rows[1][f"external/north_qwk{end}"] == rows[1][f"test_qwk{end}"] != ""
    assert (rows[1]["external/by-row_qwk"], rows[1]["external/by-row_qwk_delta"]) == (
        rows[1]["test_qwk"],
        "",
    )
    assert "external/by-run_qwk" not in rows[0]
    assert "Δ external north QWK" in (tmp_path / "out/comparison.md").read_text()


def test_an_external_set_is_reported_by_name(jobs, tmp_path, capsys):
    add_external(job := shutil.copytree(jobs / "0", tmp_path / "run"), "../<north>", "")
    (found := metrics(job))["external"]["../<north>"]["data"]["patient_separation"] = (
        "unverified: x"
    )
    write_report(job, found, read_predictions(job, load_task("5class"))["test"])
    section = (job / "report.html").read_text().partition("External test set: ../&lt;north&gt;")[2]
    assert f"<td>{found['test']['accuracy']:.3f} <small>[" in section
    assert "unverified: x" in section and "<th>patients</th>" in section
    assert section.count("<img") == 1
    print_metrics(found)
    assert f"../<north> (n={found['test']['n']})" in capsys.readouterr().out


def test_text_stays_text_in_markup():
    assert markup.markdown(["a|b"], [["<i>_x_"]]) == "| a\\|b |\n|---|\n| \\<i\\>\\_x\\_ |\n"
    assert r"\textbackslash{}input\{a\_b\} 5\% \\" in markup.latex(["h"], [[r"\input{a_b} 5%"]])


def test_a_wide_table_is_printed_in_blocks(jobs, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "70")
    assert kneeoa("compare", jobs, "--out", tmp_path / "out") == 0
    lines = capsys.readouterr().out.splitlines()
    table = [line for line in lines if line.startswith(" ")]
    assert max(map(len, table)) <= 70
    assert sum("Δ val QWK" in line for line in table) == 1
