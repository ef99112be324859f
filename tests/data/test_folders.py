import pytest

from kneeoa.data.options import SourceOptions
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError


def read(folder, names, **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return read_source(folder, SourceOptions(**options))


def test_spellings_wrapper_and_junk(tmp_path):
    wanted = {
        "export/Train/0Normal/a.png": ("train", 0),
        "export/Train/DOUBTFUL/b.JPG": ("train", 1),
        "export/test/4/visit 1/e.png": ("test", 4),
        "export/valid/kl2/c.tif": ("val", 2),
        "export/validation/grade_3/IM01": ("val", 3),
    }
    junk = [".DS_Store", "__MACOSX/export/Train/0/._a.png", "export/test/4/._e.png"]
    junk += ["export/test/4/Thumbs.db", "export/notes.txt", "export/auto_test/4/9003175_1.png"]
    found = read(tmp_path, [*wanted, *junk, "export/overview.png"])
    assert {str(r.path.relative_to(tmp_path)): (r.split, r.grade) for r in found.records} == wanted
    assert found.left_out_counts() == {
        "auto_test": 1,
        "not a supported image": 1,
        "not in a grade's folder": 1,
    }


@pytest.mark.parametrize("name", ["5", "1Normal", "unsure", "KL2-3"])
def test_an_unknown_folder_is_never_dropped_silently(name, tmp_path):
    with pytest.raises(UserError, match=f"(?s){name}.*data.exclude"):
        read(tmp_path, ["0/a.png", "2/b.png", f"{name}/c.png"])
    assert len(read(tmp_path, [], exclude=name).records) == 2


def test_patients_from_names(tmp_path):
    found = read(tmp_path, ["2/9003175L.png", "2/9003175_1.png", "3/9003175R_V06.png", "3/x.png"])
    assert [(r.patient, r.side) for r in found.records] == [
        *(("9003175", "L"), ("9003175", ""), ("9003175", "R"), ("", ""))
    ]
    with pytest.raises(UserError, match=r"(?s)finds no patient.*x\.png"):
        read(tmp_path, [], patient_pattern=r"^90(\d+)")
    found = read(tmp_path, [], patient_pattern=r"^90(\d+)", exclude=["x.*"])
    assert {record.patient for record in found.records} == {"03175"}


def test_one_knee_in_two_grade_folders(tmp_path):
    with pytest.raises(UserError, match="has two labels"):
        read(tmp_path, ["2/9003175L.png", "3/9003175L.png"])


def test_exclusions_from_a_list_and_a_mistyped_one(tmp_path):
    (tmp_path / "skip.txt").write_text("2\\a (1).png\r\n\r\nb[1].png\r\n", "utf-16")
    names = ["2/a (1).png", "3/a (1).png", "3/b[1].png", "4/b1.png"]
    found = read(tmp_path / "data", names, exclude=str(tmp_path / "skip.txt"))
    assert [record.grade for record in found.records] == [3, 4]
    with pytest.raises(UserError, match=r"(?s)match no file.*bb\.png"):
        read(tmp_path / "data", [], exclude=["bb.png"])
