import datetime

import openpyxl
import pydicom
import pytest

from kneeoa.data.options import SourceOptions
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from tests.support import knee, write_dicom

CLEAN = "image_path,KL,patient_id,side\nx/a.png,2,007,L\nx/Müller.png,0,007,R\nx/c.png,4,012,L\n"
WANTED = [("Müller.png", 0, "007", "R"), ("a.png", 2, "007", "L"), ("c.png", 4, "012", "L")]


def read(folder, content, name="labels.csv", **options):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_source(folder / name, SourceOptions(**options))


def summary(collection):
    return [(r.path.name, r.grade, r.patient, r.side) for r in collection.records]


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(";2;", ";2,0;"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title and empty rows": "Knee study, KL readings\n\n" + CLEAN.replace("L\nx", "L\n,,,\n\nx"),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "backslashes": CLEAN.replace("/", "\\"),
    "spaces": CLEAN.replace(",", ", "),
    "grade spellings": CLEAN.replace(",2,", ",2: Minimal,")
    .replace(",0,", ",0.0,")
    .replace(",4,", ",KL4,"),
    "side spellings": CLEAN.replace("7,L", "7,2: Left").replace(",R", ",right"),
    "other names": CLEAN.replace(
        "image_path,KL,patient_id,side", "File Name,KLG,Subject,Laterality"
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_as_people_save_them(form, tmp_path):
    found = read(tmp_path, SAVED[form])
    assert summary(found) == WANTED
    assert found.records[1].path == tmp_path / "x/a.png"


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("grades")
    for row in [["Study"], [], *(line.split(",") for line in CLEAN.splitlines())]:
        sheet.append([float(cell) if cell in "024" else cell for cell in row])
    book.save(tmp_path / "labels.xlsx")
    assert summary(read(tmp_path, None, "labels.xlsx")) == WANTED
    book.copy_worksheet(sheet)
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(UserError, match=r"data\.sheet"):
        read(tmp_path, None, "labels.xlsx")
    assert summary(read(tmp_path, None, "labels.xlsx", sheet="grades")) == WANTED


def test_an_oai_table_and_what_it_leaves_out(tmp_path):
    rows = ["ID,SIDE,V00XRKL,file,view", "1,1,2: 2,a.png,PA", "1,2,3,b.png,PA", "1,2,3,b.png,PA"]
    rows += ["2,1,.,c.png,PA", "2,2,.: Missing Form,d.png,PA", "3,1,,e.png,PA", "3,2,1,f.png,LAT"]
    found = read(tmp_path, "\n".join([*rows, "4,1,0,g.png,PA"]), exclude=["g.png"])
    assert summary(found) == [("a.png", 2, "1", "R"), ("b.png", 3, "1", "L")]
    counts = {"excluded": 1, "lateral view": 1, "repeated row": 1, "ungraded": 3}
    assert found.left_out_counts() == counts
    assert "grade = V00XRKL" in found.describe()


@pytest.mark.parametrize(
    ("content", "message", "options", "wanted"),
    [
        ("path,label\na.png,0\nb.png,1", "data.labels=", {"labels": "oa"}, (2, "", "")),
        ("path,label\na.png,0\nb.png,1", "data.labels=", {"labels": "kl"}, (1, "", "")),
        ("ID,path,KL\n1,a.png,0\n2,b.png,3", "row number", {"patient_column": "ID"}, (3, "2", "")),
        ("ID,path,KL\n1,a.png,0\n2,b.png,3", "row number", {"patient_column": "none"}, (3, "", "")),
        ("path,KL,side\na.png,0,1\nb.png,3,2", "right_side", {"right_side": 2}, (3, "", "R")),
        (
            "path,KL,label\na.png,0,0\nb.png,3,1",
            "KL and label",
            {"grade_column": "KL"},
            (3, "", ""),
        ),
        ("path,Befund\na.png,0\nb.png,3", "grade_column", {"grade_column": "befund"}, (3, "", "")),
    ],
)
def test_asks_where_a_guess_could_be_silently_wrong(content, message, options, wanted, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)
    assert summary(read(tmp_path, content, **options))[1][1:] == wanted


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("d.png,2.5,9,L", "row 5: '2.5' is not a KL grade"),
        ("d.png,5,9,L", "row 5: '5' is not a KL grade"),
        ("d.png,2,0,9,L", "Row 5 .* more cells"),
        ("d.png,2,9,top", "row 5: the side 'top'"),
        ("d.png,2,7,L", "row 5: patient 7 may or may not be 007 of row 2"),
        ("d.png,2,1.23E+11,L", "row 5: a spreadsheet has rounded"),
        ("d.png,2,,L", "(?s)patient is empty.*row 5"),
        ('d.png,2,9,"L\ne.png,2,9,R\nf.png,2,8,R', "Row 5 .* stray"),
        (",2,9,L", "row 5: has a grade but no image path"),
        ("d.png,3,007,L", r"(?s)two labels.*row 2 .*KL2.*row 5 .*KL3"),
        ("x/c.png,4,012,R", r"(?s)two knees.*row 4 .*row 5 .*right_knee_on"),
        ("x/c.png,4,012,", r"(?s)two labels.*row 4 .*row 5 "),
    ],
)
def test_a_bad_row_is_named(row, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, CLEAN + row)


def test_visits_may_differ_in_grade(tmp_path):
    found = read(tmp_path, "path,KL,patient,side,visit\na.png,1,p,L,0\nb.png,2,p,L,12")
    assert [record.grade for record in found.records] == [1, 2]


@pytest.fixture
def films(tmp_path):
    for name, patient, side, accession, date, view in [
        ("a", "007", "L", "A1", "20240103", "AP"),
        ("b", "007", "R", "A1", "20240103", "AP"),
        ("c", "007", "R", "A1", "20240103", "LL"),
        ("d", "012", "L", "A2", "20240301", "AP"),
        ("e", "013", "L", "A3", "20240301", "AP"),
    ]:
        tags = {"PatientID": patient, "ImageLaterality": side, "AccessionNumber": accession}
        write_dicom(tmp_path / "films" / name, knee(), StudyDate=date, ViewPosition=view, **tags)
    return {"images": str(tmp_path / "films")}


JOINED = [("a", 2, "007", "L"), ("b", 3, "007", "R"), ("d", 0, "012", "L")]


def test_join_by_accession_number(films, tmp_path):
    found = read(tmp_path, "Accession,side,KL\nA1,L,2\nA1,R,3\nA2,,0\nA9,L,1", **films)
    assert summary(found) == JOINED
    counts = {"film without a graded row": 1, "lateral view": 1, "row without a film": 1}
    assert found.left_out_counts() == counts
    with pytest.raises(UserError, match="row 2: fits films that may show different knees"):
        read(tmp_path, "Accession,KL\nA1,2\nA2,0", **films)


def test_join_by_patient_and_date(films, tmp_path):
    text = "patient,date,side,KL\n7,{0},L,2\n7,{0},R,3\n12,{1},L,0"
    for dates in (
        ("2024-01-03", "2024-03-01 10:15"),
        ("20240103", "20240301"),
        ("3 Jan 2024", "1 Mar 2024"),
    ):
        assert summary(read(tmp_path, text.format(*dates), **films)) == JOINED
    ambiguous = text.format("03/01/2024", "01/03/2024")
    with pytest.raises(UserError, match=r"Row 2.*ambiguous"):
        read(tmp_path, ambiguous, **films)
    assert summary(read(tmp_path, ambiguous, date_format="%d/%m/%Y", **films)) == JOINED
    book = openpyxl.Workbook()
    book.active.append(["MRN", "Study Date", "Side", "KL"])
    book.active.append([7, datetime.datetime(2024, 1, 3), "left", 2])
    book.save(tmp_path / "a.xlsx")
    assert summary(read(tmp_path, None, "a.xlsx", **films)) == JOINED[:1]


def test_the_table_overrules_the_tags(films, tmp_path):
    found = read(tmp_path, "path,KL,patient\nfilms/a,2,P1\nfilms/b,3,\nfilms/c,3,")
    assert summary(found) == [("a", 2, "P1", "L"), ("b", 3, "007", "R")]


@pytest.mark.parametrize("name", ["Muñoz.png", "Søren.png", "~a.png"])
def test_names_in_a_short_windows_table(name, tmp_path):
    found = read(tmp_path, f"path,KL\n{name},2\nzz.png,3".encode("cp1252"))
    assert tmp_path / name in [record.path for record in found.records]


def test_a_pacs_export_gives_the_grade_to_the_frontal_knee_alone(tmp_path):
    for name, tags in {
        "knee": {"SeriesDescription": "KNEE AP/LAT", "ViewPosition": "AP"},
        "skyline": {"SeriesDescription": "Patella skyline"},
        "hip": {"BodyPartExamined": "HIP", "ViewPosition": "AP"},
        "side": {"SeriesDescription": "Knee LAT"},
        "dose": {"SOPClassUID": pydicom.uid.XRayRadiationDoseSRStorage},
    }.items():
        write_dicom(tmp_path / name, knee(), AccessionNumber="A1", **tags)
    report = pydicom.dcmread(tmp_path / "dose", stop_before_pixels=True)
    del report.Rows
    report.save_as(tmp_path / "dose")
    found = read(tmp_path, "accession,KL\nA1,3")
    assert summary(found) == [("knee", 3, "", "")]
    assert sum(found.left_out_counts().values()) == 4


@pytest.mark.parametrize(
    ("row", "message"),
    [("films/d,2,012,R", "side R, but tagged L"), ("films/d,2,013,L", "tagged 012")],
)
def test_a_row_that_points_at_another_knees_film(row, message, films, tmp_path):
    with pytest.raises(UserError, match=f"row 4 .*{message}"):
        read(tmp_path, f"path,KL,patient,side\nfilms/a,2,007,L\nfilms/b,3,007,R\n{row}")


@pytest.mark.parametrize("folder", ["колено", "Łódź", "武汉", "膝", "é", "γόνατο", "ركبة", "무릎"])
@pytest.mark.parametrize("before", [0, 8000])
def test_utf_8_is_read_as_utf_8(folder, before, tmp_path):
    filler = "an-ungraded-film-of-no-interest.png,NA\n" * before
    found = read(tmp_path, f"path,KL\n{filler}{folder}/a.png,2")
    assert found.records[0].path == tmp_path / folder / "a.png"


def test_a_row_never_joins_the_other_knees_film(films, tmp_path):
    found = read(tmp_path, "accession,side,KL\nA1,L,2\nA2,R,0", **films)
    assert summary(found) == JOINED[:1]
    assert found.left_out["row without a film"] == ["row 3, whose films show the other knee"]
    with pytest.raises(UserError, match=r"(?s)row without a film: 1.*ignore_tags"):
        read(tmp_path, "accession,side,KL\nA2,R,3", **films)


def test_films_without_sides_do_not_ask_for_the_side_column(tmp_path):
    for name in "ab":
        write_dicom(tmp_path / name, knee(), AccessionNumber="A1")
    with pytest.raises(UserError, match=r"(?s)not all have a side.*path column"):
        read(tmp_path, "accession,side,KL\nA1,L,2\nA1,R,3")


def test_tags_can_be_overruled_for_a_row_with_a_path(films, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("kneeoa.data.patients.tags_of", lambda _, ignore: asked.append(ignore))
    found = read(tmp_path, "path,KL,side\nfilms/d,2,R", ignore_tags="side")
    assert (summary(found), asked) == ([("d", 2, "", "R")], [["side"]])
