import pytest
from PIL import Image

from kneeoa.data.options import SourceOptions
from kneeoa.data.patients import separation
from kneeoa.data.phantoms import MARKER
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from tests.support import knee, write_dicom

VERIFIED = "verified by patient id"


def table(folder, text, **options):
    (folder / "labels.csv").write_text(text)
    return read_source(folder / "labels.csv", SourceOptions(**options)).records


def pictures(folder, name, size, **options):
    (folder / "2").mkdir(exist_ok=True)
    Image.new("L", (size, size)).save(folder / "2" / name)
    return read_source(folder, SourceOptions(**options)).records


@pytest.mark.parametrize(
    ("name", "size"),
    [("4400000_1.png", 224), ("9400000_1.png", 224), ("4400000L.png", 224), ("9400000L.png", 500)],
)
def test_seven_digits_group_images_but_verify_nothing(name, size, tmp_path):
    records = pictures(tmp_path, name, size)
    assert records[0].patient == name[:7]
    assert separation(records) == "unverified: the ids of 1 of 1 images may not be patients'"
    assert separation(pictures(tmp_path, name, size, patient_pattern=r"^\d{7}")) == VERIFIED


def test_knee_kl224_is_named_by_patient(tmp_path):
    assert separation(pictures(tmp_path, "9003175L.png", 224)) == VERIFIED


def test_phantoms_are_named_by_patient(tmp_path):
    (tmp_path / MARKER).touch()
    records = pictures(tmp_path, "0000001L.png", 128)
    assert (records[0].patient, records[0].side, separation(records)) == ("0000001", "L", VERIFIED)


NAMED = (
    'path,KL,Patient Name\n4400000_1.png,1,Ann Lee\n4400001_1.png,2,"LEE, Ann"\n4400002_1.png,3,'
)


def test_a_name_outranks_a_number_in_the_files_name(tmp_path):
    records = table(tmp_path, NAMED + "Bo Li")
    assert [record.patient for record in records] == ["Ann Lee", "Ann Lee", "Bo Li"]
    assert separation(records) == VERIFIED
    for records in (
        table(tmp_path, NAMED + "Anonymous"),
        table(tmp_path, NAMED + "Bo Li", patient_column="none"),
    ):
        assert records[2].patient == "4400002"
        assert separation(records).startswith("unverified")


def test_a_column_called_id_may_number_visits(tmp_path):
    text = "ID,path,KL,Patient Name\n1,a.png,1,Ann\n1,b.png,2,Ann\n2,c.png,3,Ann"
    with pytest.raises(UserError, match="patient_column='Patient Name'"):
        table(tmp_path, text)
    assert separation(table(tmp_path, text.replace("3,Ann", "3,Bo"))) == VERIFIED
    unnamed = text.replace("Patient Name", "reader")
    assert [record.patient for record in table(tmp_path, unnamed)] == ["1", "1", "2"]
    assert separation(table(tmp_path, unnamed)).startswith("unverified")
    assert separation(table(tmp_path, unnamed, patient_column="ID")) == VERIFIED


@pytest.mark.parametrize(("accession", "said"), [("A1", "verified"), ("P1", "unverified")])
def test_a_tag_is_a_patients_id_unless_it_is_the_accession_number(accession, said, tmp_path):
    write_dicom(tmp_path / "2/a", knee(), PatientID="P1", AccessionNumber=accession)
    assert separation(read_source(tmp_path).records).startswith(said)


@pytest.mark.parametrize("tags", [{"ImageLaterality": "L"}, {"PatientOrientation": ["R", "F"]}])
def test_a_row_with_a_place_is_held_to_the_tags(tags, tmp_path):
    write_dicom(tmp_path / "a.dcm", knee(), **tags)
    assert table(tmp_path, "path,KL,place,side\na.dcm,2,left,L\n")[0].side == "L"
    with pytest.raises(UserError, match="side R, but tagged L"):
        table(tmp_path, "path,KL,place,side\na.dcm,2,left,R\n")
