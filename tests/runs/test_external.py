import shutil

import pytest
from PIL import Image

import kneeoa
from kneeoa.spreadsheet import read_csv
from tests.support import other_knees, tiny


def train(knees, folder, *overrides):
    return kneeoa.train(*tiny(f"data.source={knees}", f"hydra.run.dir={folder}", *overrides))


def test_each_set_is_scored_by_name_as_evaluate_scores_it(knees, tmp_path):
    north, south = other_knees(tmp_path / "nörth, 1", 1), other_knees(tmp_path / "south", 2)
    sets = f"data.external.north={north}", f"data.external.south={south / 'train'}"
    run = train(knees, tmp_path / "run", *sets, "report.pages=true")
    alone = kneeoa.evaluate(north, run.model).metrics["test"]
    assert run.metrics["external"]["north"]["loss"] == pytest.approx(alone["loss"])
    assert run.metrics["external"]["south"]["n"] == len([*south.glob("train/*/*")])
    splits = {row["split"] for row in read_csv(run.path / "predictions.csv")}
    assert splits == {"val", "test", "external/north", "external/south"}
    page = (run.path / "report.html").read_text()
    assert "north" in page and "south" in page and "nörth" not in page
    assert "external" not in train(knees, tmp_path / "screen", *sets, "test=false").metrics


@pytest.mark.parametrize("fault", ["copy", "patient", "broken"])
def test_a_set_that_is_no_test_is_refused_before_training(fault, knees, tmp_path):
    north, seen = other_knees(tmp_path / "north", 1), min(knees.glob("train/2/*"))
    if fault == "copy":
        Image.open(seen).save(north / "test/2/copy.jpg", quality=90)
    elif fault == "patient":
        shutil.move(min(north.glob("test/2/*")), north / "test/2" / seen.name)
    else:
        (north / "test/2/cut.png").write_bytes(seen.read_bytes()[:99])
    with pytest.raises(
        kneeoa.UserError, match=r"External test set north: (This is no test|Broken)"
    ):
        train(knees, tmp_path / "run", f"data.external.north={north}")
    assert not (tmp_path / "run").exists()


def test_copies_are_found_across_sources(knees, tmp_path):
    north = other_knees(tmp_path / "north", 1)
    shutil.copy(min(knees.glob("train/2/*")), north / "test/2/1999999L.png")
    with pytest.raises(kneeoa.UserError, match="Identical images across splits"):
        train(f"[{knees},{north}]", tmp_path / "run")
