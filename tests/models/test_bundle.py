import json
import shutil

import pytest

from kneeoa.errors import UserError
from kneeoa.models.bundle import SHIPPED_MODEL, load_bundle
from kneeoa.spreadsheet import read_csv


def test_what_is_handed_on_names_no_path_or_patient(run, knees):
    files = sorted(path.name for path in (run / "model").iterdir())
    assert files == [
        "fingerprints.txt",
        "grain.bin",
        "landmarks.bin",
        "model.json",
        "model.safetensors",
    ]
    rows = read_csv(run / "splits.csv")
    for page in (run / "model" / "model.json", run / "report.html"):
        text = page.read_text()
        assert knees.name not in text
        assert str(run.parent) not in text
        assert not any(row["patient"] + side in text for row in rows for side in "LR")
    assert load_bundle(run).seen.fingerprints == {
        row["fingerprint"] for row in rows if row["split"] != "test"
    }


def test_the_shipped_model_has_a_small_sketch_of_each_knee():
    seen = load_bundle(SHIPPED_MODEL).seen
    assert len(seen.sketches) == len(seen.fingerprints) > 6000
    assert {len(sketch) for sketch in seen.sketches} == {278}
    assert all((SHIPPED_MODEL / name).read_bytes() == kept for name, kept in seen.files().items())


@pytest.mark.parametrize("name", ["grain.bin", "landmarks.bin"])
def test_a_lost_sketch_file_is_noticed(name, run, tmp_path):
    (shutil.copytree(run / "model", tmp_path / "model") / name).unlink()
    with pytest.raises(UserError, match="damaged"):
        load_bundle(tmp_path / "model")


def test_a_later_format_and_a_cut_file_are_refused(run, tmp_path):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    weights, card = folder / "model.safetensors", folder / "model.json"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(UserError, match="damaged"):
        load_bundle(folder)
    card.write_text(json.dumps({**json.loads(card.read_text()), "format_version": 99}))
    with pytest.raises(UserError, match="Upgrade kneeoa"):
        load_bundle(folder)
