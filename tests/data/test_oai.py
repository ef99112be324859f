import numpy as np
import pytest
from PIL import Image

from kneeoa.data.options import SourceOptions
from kneeoa.data.patients import separation
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from tests.support import knee, write_dicom

BOTH = np.hstack([knee(0, size=32), knee(1, size=32)])
WANTED = [("9000001", "L", 0), ("9000001", "R", 2), ("9000002", "L", 4), ("9000002", "R", 3)]
ARCHIVE = """ID|SIDE|READPRJ|VERSION|V00BARCDBU|V00XRKL
9000001|1: Right|37|0.8|016600000001|3: 3
9000001|1: Right|15|0.8|016600000001|2: 2
9000001|2: Left|15|0.8|016600000001|0: 0
9000002|1: Right|37|0.8|016600000002|3: 3
9000002|1: Right|15|0.8|016600000002|.: Missing Form/Incomplete Workbook
9000002|2: Left|15|0.8|016600000002|4: 4
9000002|2: Left|42|0.8|016600000002|4: 4
"""
NDA = [
    [
        "subjectkey",
        "src_subject_id",
        "interview_date",
        "visit",
        "side",
        "readprj",
        "barcode",
        "xrkl",
    ],
    ["The GUID", "Subject ID, as in the lab", "Date", "Visit", "Side", "Project", "Code", "Grade"],
    ["NDAR_INVA", "9000001", "01/02/2005", "V00", "1", "37", "16600000001", "1"],
    ["NDAR_INVA", "9000001", "01/02/2005", "V00", "1", "15", "16600000001", "2"],
    ["NDAR_INVA", "9000001", "01/02/2005", "V00", "2", "15", "16600000001", "0"],
    ["NDAR_INVA", "9000001", "01/02/2009", "V06", "2", "15", "16600000061", "1"],
    ["NDAR_INVB", "9000002", "03/04/2005", "V00", "1", "15", "16600000002", "3"],
    ["NDAR_INVB", "9000002", "03/04/2005", "V00", "2", "15", "16600000002", "4"],
]


def folder_of(patient, film=None):
    return f"0.C.2/900000{patient}/20050102/{film or patient:08d}"


@pytest.fixture
def read(tmp_path):
    for n in (1, 2):
        tags = {"PatientID": f"900000{n}", "AccessionNumber": f"01660000000{n}"}
        write_dicom(tmp_path / folder_of(n) / "001", BOTH, PatientOrientation=["L", "F"], **tags)
        Image.fromarray(BOTH).save(tmp_path / folder_of(n) / "001_1x1.jpg")

    def read(text, **options):
        (tmp_path / "table.txt").write_text(text)
        return read_source(tmp_path / "table.txt", SourceOptions(**options))

    return read


def summary(found):
    assert {record.path.name for record in found.records} == {"001"}
    assert all(record.path.parts[-4] == record.patient for record in found.records)
    return [(record.patient, record.side, record.grade) for record in found.records]


LAYOUTS = {
    "archive": ARCHIVE,
    "a later visit": ARCHIVE.replace("V00", "V03"),
    "lower case": ARCHIVE.lower(),
    "without the visit": ARCHIVE.replace("V00", ""),
    "through pandas": ARCHIVE.replace("1: Right", "1")
    .replace("2: Left", "2")
    .replace("|0166", "|166")
    .replace("|15|", "|15.0|")
    .replace("|", ","),
    "NDA": "\n".join("\t".join(f'"{cell}"' for cell in row) for row in NDA),
    "NDA as CSV": "\n".join(",".join(f'"{cell}"' for cell in row) for row in NDA),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_joined_by_barcode_and_project_15_counts(layout, read):
    found = read(LAYOUTS[layout])
    assert summary(found) == WANTED
    assert "project 15 counts (knees: 1)" in found.describe()
    assert found.left_out_counts()["overruled by reading project 15"] == 1
    assert separation(found.records) == "verified by patient id"


def test_without_project_15_only_agreement_counts(read):
    found = read(ARCHIVE.replace("|15|", "|38|"))
    assert summary(found) == [WANTED[0], *WANTED[2:]]
    assert found.left_out_counts()["reading projects disagree, and none is project 15"] == 2


def test_a_filter_chooses_another_project(read):
    assert summary(read(ARCHIVE, where="READPRJ=37")) == [("9000001", "R", 3), WANTED[3]]


def test_two_grades_from_one_project_are_refused(read):
    with pytest.raises(UserError, match="two labels"):
        read(ARCHIVE.replace("1|1: Right|37", "1|1: Right|15"))


def test_a_grade_goes_only_to_its_own_visits_film(read):
    wide = "ID,SIDE,V00BARCDBU,V00XRKL,V03BARCDBU,V03XRKL\n9000001,1,16600000009,1,16600000001,2"
    assert summary(read(wide, grade_column="V03XRKL")) == [WANTED[1]]
    with pytest.raises(UserError, match="no column of image paths"):
        read(ARCHIVE.replace("V00XRKL", "V03XRKL"))


def test_a_rounded_barcode_is_named(read):
    with pytest.raises(UserError, match=r"Row 4.*rounded V00BARCDBU"):
        read(ARCHIVE.replace("016600000001|0", "1.66E+10|0"))


def test_a_mistyped_first_grade_is_not_taken_for_a_description(read):
    with pytest.raises(UserError, match="row 2: 'two'"):
        read("src_subject_id,side,barcode,xrkl\n9000001,1,16600000001,two")


def test_a_folder_of_one_film_is_that_film(read, tmp_path):
    rows = [f"{p},{'.RL'.index(side)},{kl}.0,{folder_of(int(p[-1]))}" for p, side, kl in WANTED]
    table = "\n".join(["ID,SIDE,KLG,Folder", *rows])
    assert summary(read(table)) == WANTED
    with pytest.raises(UserError, match="right_side"):
        read(table.replace(",2,", ",0,"))
    write_dicom(tmp_path / folder_of(1) / "002", BOTH, PatientID="9000001")
    with pytest.raises(UserError, match=r"row 2: fits films .*001, .*002"):
        read(table)
    assert summary(read(table, exclude="002")) == WANTED


def test_the_files_of_two_visits_share_their_patients(read, tmp_path):
    tags = {"PatientID": "9000001", "AccessionNumber": "016600000031"}
    write_dicom(tmp_path / folder_of(1, 31) / "001", BOTH, **tags)
    (tmp_path / "00.txt").write_text(ARCHIVE)
    (tmp_path / "03.txt").write_text("ID|SIDE|V03BARCDBU|V03XRKL\n9000001|1|016600000031|3")
    found = read_source([tmp_path / "00.txt", tmp_path / "03.txt"])
    assert summary(found) == [*WANTED, ("9000001", "R", 3)]
