import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from kneeoa.data import dataset
from kneeoa.data.dataset import DataSet
from kneeoa.data.framing import framed
from kneeoa.data.options import SplitOptions
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from kneeoa.spreadsheet import read_csv
from tests.support import knee, kneeoa, metrics, train, write_dicom


def findings(source, out, status, *options):
    assert kneeoa("audit", source, "--out", out, *options) == status
    found = {}
    for row in read_csv(out / "findings.csv"):
        found.setdefault(row["finding"], []).append(row["item"])
    return found


def splits(run):
    return {row["path"]: row["split"] for row in read_csv(run / "splits.csv")}


def test_clean_data_passes(knees, tmp_path, capsys):
    assert findings(knees, tmp_path / "audit", 0) == {"Nothing found": [""]}
    assert "patient ids are guessed" in capsys.readouterr().out
    assert np.asarray(Image.open(tmp_path / "audit/contact-sheet.png")).std() > 30


COPIES = {
    "same.bmp": ("Identical images", lambda image: image),
    "resized.png": ("Near-duplicates", lambda image: image.resize((200, 200))),
    "encoded.jpg": ("Near-duplicates", lambda image: image),
    "mirrored.png": ("Near-duplicates", ImageOps.mirror),
    "negative.png": ("Near-duplicates", ImageOps.invert),
    "small.png": ("Near-duplicates", lambda image: image.resize((64, 64))),
    "border.png": ("Near-duplicates", lambda image: ImageOps.expand(image, (4, 9, 14, 2))),
    "mount.png": ("Near-duplicates", lambda image: ImageOps.expand(image, 70, 12)),
    "crop.png": ("Near-duplicates", lambda image: image.crop((14, 4, 124, 118))),
    "tilt.jpg": ("Near-duplicates", lambda image: image.rotate(6, Image.Resampling.BICUBIC)),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_across_splits(name, own_knees, tmp_path):
    (kind, change), original = COPIES[name], min(own_knees.glob("train/1/*"))
    change(Image.open(original)).save(own_knees / "test/2" / name)
    found = findings(own_knees, tmp_path / "audit", 1)
    (item,) = found[f"{kind} across splits"]
    assert name in item and original.name in item
    assert found["Duplicates with conflicting grades"] == [item]
    assert ("Likely negatives" in found) == (name == "negative.png")
    assert f"{kind} across splits" not in findings(own_knees, tmp_path / "audit", 0, "--splits=new")


def data_set(source, settled=None, **options):
    return DataSet(read_source(source), framed("joint"), SplitOptions(**options), settled=settled)


def add_cropped_copy(source, split):
    original = min(source.glob("train/1/*"))
    Image.open(original).crop((5, 5, 125, 125)).save(copy := source / split / "1/9999999L.png")
    return original, copy


def test_a_likeness_of_one_finds_no_near_duplicates(own_knees):
    add_cropped_copy(own_knees, "test")
    assert [len(data_set(own_knees, likeness=x).near) for x in (0.96, 1, 0.99)] == [1, 0, 1]


@pytest.mark.parametrize("how", ["given", "new", "a/run/that/is/gone"])
def test_settled_splits_stand_although_a_copy_crosses_them(how, own_knees):
    add_cropped_copy(own_knees, "test")
    swap = {"train": "val", "val": "train", "test": "test"}
    stored = [swap[record.split] for record in read_source(own_knees).records]
    data = data_set(own_knees, stored, splits=how)
    data.require_fit()
    assert [record.split for record in data.records] == stored


def test_a_published_copy_is_listed_and_passes_only_where_it_was_published(own_knees, monkeypatch):
    original, copy = add_cropped_copy(own_knees, "val")
    data = data_set(own_knees)
    with pytest.raises(UserError, match="Near-duplicates across splits"):
        data.require_fit()
    pair = {(data.pixels.fingerprints[i], data.records[i].split) for i in data.near[0]}
    monkeypatch.setattr(dataset, "_PUBLISHED_COPIES", (pair,))
    data.require_fit()
    assert [f.title for f in data.findings() if original.name in str(f.items)] == [
        "Groups of near-duplicates"
    ]
    copy.rename(own_knees / "test/1" / copy.name)
    with pytest.raises(UserError, match="Near-duplicates across splits"):
        data_set(own_knees).require_fit()


def test_training_refuses_pooled_second_crops_until_resplit(own_knees, tmp_path, capsys):
    patient = min(own_knees.glob("test/0/*")).name[:7]
    Image.fromarray(knee(99)).save(own_knees / f"train/0/{patient}_1.png")
    for test in ("true", "false"):
        assert train(tmp_path / "run", f"data.source={own_knees}", f"test={test}") == 1
        said = capsys.readouterr().err
        assert "Patients in more than one split: 1" in said and "data.splits=new" in said
    assert train(tmp_path / "run", f"data.source={own_knees}", "data.splits=new") == 0
    assert len({split for path, split in splits(tmp_path / "run").items() if patient in path}) == 1


def test_auto_test_is_no_source_to_train_on(own_knees, tmp_path, capsys):
    source = (own_knees / "train").rename(own_knees / "auto_test")
    assert train(tmp_path / "run", f"data.source={source}") == 1
    assert "Second crops" in capsys.readouterr().err


def test_all_broken_files_are_listed_at_once(own_knees, tmp_path, capsys):
    names = [f"broken-{number}.png" for number in range(30)]
    for name in names:
        (own_knees / "train/0" / name).touch()
    Image.new("L", (64, 64), 9).save(own_knees / "val/0/blank.png")
    assert train(tmp_path / "run", f"data.source={own_knees}") == 1
    said = capsys.readouterr().err
    assert all(name in said for name in [*names, "blank.png: blank"])
    assert kneeoa("audit", own_knees, "--out", tmp_path / "audit", "--exclude", "b*.png") == 0


def test_generated_splits_ignore_the_seed_and_survive_new_films(own_knees, tmp_path):
    source = f"data.source={own_knees / 'train'}"
    assert train(tmp_path / "a", source) == train(tmp_path / "b", source, "seed=1") == 0
    assert splits(tmp_path / "a") == splits(tmp_path / "b")
    shutil.copytree(own_knees / "test", own_knees / "train", dirs_exist_ok=True)
    held_out = next(row for row in read_csv(tmp_path / "a/splits.csv") if row["split"] == "test")
    later_visit = own_knees / f"train/4/{held_out['patient']}L_V06.png"
    Image.fromarray(knee(99)).save(later_visit)
    assert train(tmp_path / "c", source, f"data.splits={tmp_path / 'a'}") == 0
    assert splits(tmp_path / "c").items() > splits(tmp_path / "a").items()
    assert splits(tmp_path / "c")[str(later_visit)] == "test"


def test_from_a_dicom_export_to_a_run_without_other_tags(tmp_path):
    secrets = {"PatientName": "Secret^Name", "AccessionNumber": "ACC777", "StudyDate": "19990807"}
    for n in range(40):
        path = tmp_path / f"export/KL{n % 5}/IM{n}"
        write_dicom(path, knee(n, n % 5), PatientID=f"P{n // 2}", Laterality="LR"[n % 2], **secrets)
    assert train(tmp_path / "run", f"data.source={tmp_path / 'export'}", "report.pages=true") == 0
    assert metrics(tmp_path / "run")["data"]["patient_separation"] == "verified by patient id"
    assert {row["side"] for row in read_csv(tmp_path / "run/predictions.csv")} == {"L", "R"}
    for path in filter(lambda path: path.is_file(), (tmp_path / "run").rglob("*")):
        assert not any(secret.encode() in path.read_bytes() for secret in secrets.values()), path


def test_without_patient_ids_separation_is_unverified(own_knees, tmp_path, capsys):
    for path in list(own_knees.rglob("*.png")):
        path.rename(path.with_name(f"knee {path.name}"))
    assert train(tmp_path / "run", f"data.source={own_knees}", "report.pages=true") == 0
    assert "separation is unverified" in capsys.readouterr().err
    assert "separation is unverified" in (tmp_path / "run/report.html").read_text()
