import json
import shutil
from statistics import fmean, stdev

import pytest

from kneeoa.reports import markup
from kneeoa.spreadsheet import read_csv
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


def test_text_stays_text_in_markup():
    assert markup.markdown(["a|b"], [["<i>_x_"]]) == "| a\\|b |\n|---|\n| \\<i\\>\\_x\\_ |\n"
    assert r"\textbackslash{}input\{a\_b\} 5\% \\" in markup.latex(["h"], [[r"\input{a_b} 5%"]])
