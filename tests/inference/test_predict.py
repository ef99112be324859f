import shutil
import subprocess
import sys

import pytest
from PIL import Image

from kneeoa import Grader
from kneeoa.spreadsheet import read_csv
from tests.support import knee, kneeoa, train, write_dicom


def test_a_moved_model_gives_the_runs_probabilities(run, knees, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "from a colleague")
    assert kneeoa("predict", knees / "test", "--model", model, "--out", tmp_path / "g.csv") == 0
    rows = {row["path"]: row for row in read_csv(tmp_path / "g.csv")}
    wanted = [row for row in read_csv(run / "predictions.csv") if row["split"] == "test"]
    assert len(rows) == len(wanted) > 30
    for row in wanted:
        assert rows[row["path"]]["class"] == f"KL{row['prediction']}"
        for name in (f"p_{index}" for index in range(5)):
            assert float(rows[row["path"]][name]) == pytest.approx(float(row[name]), abs=1e-5)


def test_broken_files_are_marked_and_the_rest_graded(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(knee()).save("=cmd().png")
    Image.new("L", (99, 99)).save("blank.png")
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    write_dicom(tmp_path / "side", knee(), ViewPosition="LL")
    write_dicom(tmp_path / "slice", knee(), Modality="MR")
    assert kneeoa("predict", ".", "gone.png", "--model", run) == 1
    rows = read_csv(tmp_path / "grades.csv")
    statuses = [row["status"].split(":")[0] for row in rows]
    assert statuses == ["ok", "blank", "unreadable", "lateral view", "not a radiograph", "missing"]
    assert [bool(row["prediction"]) for row in rows] == [True] + [False] * 5
    assert "\n'=cmd().png," in (tmp_path / "grades.csv").read_text()


def test_rows_are_on_disk_as_they_come(run, knees, tmp_path, monkeypatch, capsys):
    stream, out = Grader.stream, tmp_path / "g.csv"

    def cut_short(grader, files):
        yield from stream(grader, files[:3])
        assert len(read_csv(out)) == 3
        raise OSError("the disk is gone")

    monkeypatch.setattr(Grader, "stream", cut_short)
    assert kneeoa("predict", knees / "val", "--model", run, "--out", out) == 1
    assert "is incomplete: it covers 3 of" in capsys.readouterr().err
    assert (len(read_csv(out)), out.stat().st_mode & 0o777) == (3, 0o600)


@pytest.mark.parametrize("header", ["path,KL\n", "reader,path,prediction,class,p_0\n"])
def test_out_never_replaces_another_file(header, run, knees, tmp_path):
    (tmp_path / "labels.csv").write_text(header)
    assert kneeoa("predict", knees / "val", "--model", run, "--out", tmp_path / "labels.csv") == 1
    assert (tmp_path / "labels.csv").read_text() == header


def test_a_mistyped_path_leaves_the_earlier_grades(run, knees, tmp_path, capsys):
    options = ["--model", run, "--out", tmp_path / "g.csv"]
    assert kneeoa("predict", knees / "val/4", *options) == 0
    earlier = read_csv(tmp_path / "g.csv")
    assert kneeoa("predict", tmp_path / "typo.png", *options) == 1
    assert "typo.png" in capsys.readouterr().err
    assert read_csv(tmp_path / "g.csv") == earlier


def test_no_csv_is_written_under_a_workbooks_name(run, knees, tmp_path):
    assert kneeoa("predict", knees / "val/4", "--model", run, "--out", tmp_path / "g.xlsx") == 1
    assert not any(tmp_path.iterdir())


def test_heatmaps_are_not_graded_and_only_their_own_are_replaced(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(knee()).save("a.png")
    assert kneeoa("predict", ".", "--model", run, "--heatmaps", "maps") == 0
    assert [grade.path.name for grade in Grader(run).grade(["."], "a.png")] == ["a.png"] * 2
    shutil.copy("maps/00001-a.png", "maps/00001-a copy.png")
    shutil.move("a.png", "b.png")
    assert kneeoa("predict", ".", "--model", run, "--heatmaps", "maps") == 0
    assert {p.name for p in tmp_path.glob("maps/*.png")} == {"00001-a copy.png", "00001-b.png"}


def test_an_ensemble_averages_in_the_coarser_task(run, knees, tmp_path):
    assert train(tmp_path / "oa", "task=oa", "data.size=32") == 0
    five, two, both = (
        Grader(*models).grade(knees / "val/4")[0].probabilities
        for models in ([run], [tmp_path / "oa"], [run, tmp_path / "oa"])
    )
    assert both[0] == pytest.approx((five[0] + five[1] + two[0]) / 2)


def test_grading_imports_no_training_library(run, knees, tmp_path):
    arguments = ["predict", str(knees / "val/4"), "--model", str(run)]
    code = f"import sys, kneeoa.cli; kneeoa.cli.main({arguments}); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "timm" in done.stdout.split()
    assert not {"pytorch_lightning", "hydra", "albumentations"} & set(done.stdout.split())
