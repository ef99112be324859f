import shutil
import signal
import subprocess
import sys

import pytest
from PIL import Image

from kneeoa import Grade, Grader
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


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_call_keeps_its_rows_apart(stop, run, knees, tmp_path, monkeypatch, capsys):
    stream, out = Grader.stream, tmp_path / "g.csv"
    command = ["predict", knees / "val", "--model", run, "--out", out]
    assert kneeoa(*command) == 0
    earlier = read_csv(out)

    def cut_short(grader, files):
        yield from stream(grader, files[:3])
        signal.raise_signal(stop)

    monkeypatch.setattr(Grader, "stream", cut_short)
    for name in ("g.unfinished.csv", "g.unfinished-2.csv"):
        assert kneeoa(*command) == 128 + stop
        assert f"The finished rows are in {tmp_path / name}" in capsys.readouterr().err
    assert read_csv(out) == earlier
    found = [(len(read_csv(p)), p.stat().st_mode & 0o777) for p in sorted(tmp_path.glob("g.*"))]
    assert found == [(len(earlier), 0o600), (3, 0o600), (3, 0o600)]


def test_edited_grades_stop_the_call_before_a_model_is_loaded(run, knees, tmp_path, capsys):
    command = ["predict", knees / "val/4", "--out", out := tmp_path / "g.csv", "--model"]
    assert kneeoa(*command, run) == kneeoa(*command, run) == 0
    out.write_bytes(edited := out.read_bytes().replace(b"\r\n", b",seen\r\n"))
    assert kneeoa(*command, "no such model") == 1
    assert "g.csv has changed since kneeoa wrote it" in capsys.readouterr().err
    assert out.read_bytes() == edited


def test_documents_are_skipped(run, knees, tmp_path, monkeypatch, capsys):
    stream, image = Grader.stream, min(knees.glob("val/4/*"))

    def with_reports(grader, files):
        yield from (Grade(path, "skipped: a report") for path in files if path != image)
        yield from stream(grader, [path for path in files if path == image])

    monkeypatch.setattr(Grader, "stream", with_reports)
    command = ["predict", "--model", run, "--out", tmp_path / "g.csv", __file__]
    assert kneeoa(*command, image) == 0
    assert "Graded 1 of 1 images, and skipped 1 " in capsys.readouterr().out
    assert kneeoa(*command) == 1
    assert "nothing to grade" in capsys.readouterr().err
    assert [row["path"] for row in read_csv(tmp_path / "g.csv")] == [str(image)]


def test_ignore_tags_reaches_the_grader(run, knees, tmp_path, monkeypatch):
    command, built = ["predict", knees / "val/4", "--out", tmp_path / "g.csv"], []
    monkeypatch.setattr(
        "kneeoa.inference.grader.Grader", lambda *_, **given: built.append(given) or Grader(run)
    )
    assert kneeoa(*command, "--ignore-tags=view", "--ignore-tags=side") == 0
    assert built[0]["ignore_tags"] == ["view", "side"]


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


def test_heatmaps_are_not_graded_and_a_name_keeps_its_picture(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def picture(seed, out):
        Image.fromarray(knee(seed)).save("a.png")
        assert kneeoa("predict", ".", "--model", run, "--heatmaps", "maps", "--out", out) == 0
        (row,) = read_csv(tmp_path / out)
        return tmp_path / "maps" / row["heatmap"]

    first = picture(0, "first.csv")
    content = first.read_bytes()
    assert picture(1, "second.csv") != first == picture(0, "first.csv")
    assert first.read_bytes() == content
    first.write_bytes(b"drawn on")
    assert picture(0, "third.csv").read_bytes() == content
    assert first.read_bytes() == b"drawn on"
    first.unlink()
    assert picture(2, "fourth.csv") != first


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
