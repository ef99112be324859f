import io

import numpy as np
import pydicom
import pytest
from PIL import Image, ImageDraw, ImageFont
from pydicom import uid

from kneeoa import Grader
from kneeoa.errors import UserError
from kneeoa.imaging.tags import Tags, tag_kinds, tags_of
from kneeoa.imaging.words import parse_view
from tests.support import film, knee, write_dicom

LATERAL, OTHER, RAW = "lateral view", "other view or body part", "raw detector data"
CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT"}
SCREEN = {**CAPTURE, "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}
KNEE = knee()


def code(value, meaning, **more):
    item = pydicom.Dataset()
    item.update({"CodeValue": value, "CodeMeaning": meaning, **more})
    return [item]


@pytest.fixture
def tagged(tmp_path):
    def read(pixels=KNEE, ignore=(), **tags):
        path = write_dicom(tmp_path / "a", pixels, SpecificCharacterSet="ISO_IR 192", **tags)
        return tags_of(path, ignore)

    return read


@pytest.mark.parametrize(
    "tags",
    [
        {"ViewPosition": "AP", "SeriesDescription": "Knee LAT"},
        {"ViewPosition": "AP", "PatientOrientation": ["A", "F"]},
        {"ViewCodeSequence": code("R-10206", "von vorn"), "ViewPosition": "LL"},
        {"BodyPartExamined": "CHEST", "SeriesDescription": "Knee AP"},
        {"BodyPartExamined": "HIP", "SeriesDescription": "AP standing hip to ankle"},
        {"AnatomicRegionSequence": code("72696002", "?"), "BodyPartExamined": "HAND"},
        {"SeriesDescription": "Knee AP", "ProtocolName": "Knee lateral"},
        {"StudyDescription": "Hip lateral"},
        {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
        *(
            {"SeriesDescription": text}
            for text in (
                "KNEE AP/LAT/SUNRISE",
                "KNEE AP LAT OBL",
                "Knee AP/oblique",
                "GENOU FACE + PROFIL",
                "KNEES BI-LATERAL STANDING",
                "Knie a.p. und seitlich",
                "Hüfte und Knie",
                "膝关节正侧位",
                "左侧膝",
            )
        ),
    ],
    ids=str,
)
def test_frontal(tags, tagged):
    assert tagged(**tags).unusable == ""


@pytest.mark.parametrize(
    ("why", "tags"),
    [
        (LATERAL, {"ViewCodeSequence": code("399067008", "?"), "ViewPosition": "AP"}),
        (LATERAL, {"ViewCodeSequence": code("1", "medio-lateral")}),
        (LATERAL, {"ViewPosition": "RL", "SeriesDescription": "Knee AP"}),
        (LATERAL, {"PatientOrientation": ["A", "F"], "SeriesDescription": "KNEE AP/LAT"}),
        (LATERAL, {"PatientOrientation": ["H", "P"]}),
        (LATERAL, {"ProtocolName": "Knee Lateral", "SeriesDescription": "KNEE AP/LAT"}),
        (LATERAL, {"SeriesDescription": "KNEE_LAT"}),
        (LATERAL, {"SeriesDescription": "膝関節側面"}),
        (OTHER, {"ViewCodeSequence": code("1", "antero-posterior oblique")}),
        (OTHER, {"ViewPosition": "RLO"}),
        (OTHER, {"SeriesDescription": "Knee AP oblique"}),
        (OTHER, {"SeriesDescription": "Ankle AP", "ViewPosition": "AP"}),
        (OTHER, {"BodyPartExamined": "HIP", "SeriesDescription": "KNEE AND HIP"}),
        (OTHER, {"AnatomicRegionSequence": code("1", "Elbow joint"), "BodyPartExamined": "KNEE"}),
        (RAW, {"PresentationIntentType": "FOR PROCESSING"}),
        (RAW, {"SOPClassUID": uid.DigitalXRayImageStorageForProcessing}),
        ("not a radiograph", {"Modality": "MR"}),
    ],
    ids=str,
)
def test_the_first_tag_given_here_is_why_a_film_is_unusable(why, tags, tagged):
    found = tagged(**tags)
    assert (found.unusable, found.evidence, found.document) == (why, next(iter(tags)), False)
    assert tagged(ignore=["view"], **tags).unusable == ""


DESCRIBED = {
    "L": "Knee AP LEFT|LT KNEE|KNEE_L_AP|LKNEE|Knie li. ap|Genou G|RODILLA IZQUIERDA|左膝正位|"
    "DX GINOCCHIO SX|Knä vänster|левый коленный сустав|Left knee r/o fracture|T087a Knee a.p. L",
    "R": "Knee AP RIGHT|R knee|Knie rechts|GENOU DROIT|Ginocchio dx|Joelho direito|"
    "우측 무릎|Kolano P",
    "": "Knee L/R|left and right knee|Bilateral PA Fixed Flexion Knee|Both knees, left worse|"
    "DX Knee|Knee upright|Genou 3D|Rodilla sin carga|Knie bds|Knee re-take",
}


@pytest.mark.parametrize(
    ("side", "tags"),
    [
        *((s, {"SeriesDescription": t}) for s, all_ in DESCRIBED.items() for t in all_.split("|")),
        ("R", {"Laterality": "R", "SeriesDescription": "Knee LEFT"}),
        ("L", {"ImageLaterality": "U", "ProtocolName": "Knee LEFT"}),
        ("L", {"SeriesDescription": "Knee LEFT", "StudyDescription": "Knee RIGHT"}),
        ("R", {"SeriesDescription": "AP", "StudyDescription": "XR KNEE RIGHT 3 VIEWS"}),
        ("", {"SeriesDescription": "Both knees", "StudyDescription": "Knee RIGHT"}),
        ("", {"StudyDescription": "Left hip and knee"}),
        ("L", {"AnatomicRegionSequence": code("1", "Left knee")}),
        (
            "R",
            {
                "AnatomicRegionSequence": code(
                    "72696002", "Knee", AnatomicRegionModifierSequence=code("24028007", "?")
                ),
                "SeriesDescription": "Knee LEFT",
            },
        ),
    ],
    ids=str,
)
def test_side(side, tags, tagged):
    assert tagged(**tags).side == side


def test_side_and_patient_can_be_ignored(tagged):
    tags = {"PatientID": "P", "Laterality": "L", "PatientOrientation": ["L", "F"]}
    assert tagged(**tags) == Tags("P", "L", right_knee_on="left")
    assert tagged(ignore=["side"], **tags) == Tags("P")
    assert tagged(ignore=["patient"], **tags) == Tags("", "L", right_knee_on="left")


def page(ground, ink, lossy=False):
    image = Image.new("L", (512, 512), ground)
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0, 512, 70), 128)
    for row in range(80, 500, 17):
        pen.text(
            (9, row), "Knee AP 60 kV 8.0 mAs 0.52 dGy cm2 " * 3, ink, ImageFont.load_default(13)
        )
    image.save(buffer := io.BytesIO(), "JPEG" if lossy else "PNG", quality=90)
    return np.asarray(Image.open(buffer))


@pytest.mark.parametrize("tags", [CAPTURE, SCREEN, {"SeriesDescription": "Exam summary"}])
def test_a_page_is_a_document_and_a_captured_radiograph_is_none(tags, tagged):
    for pixels in (page(0, 255), page(255, 0), page(0, 255, lossy=True)):
        assert tagged(pixels, ["view"], **tags).document
    for pixels in (KNEE, film(KNEE)[0], KNEE // 8, np.zeros_like(KNEE)):
        assert tagged(pixels, **tags) == Tags()


def test_a_dose_report_with_a_picture_in_it(tagged):
    assert tagged(SeriesDescription="Dose Report", **CAPTURE).document
    assert not tagged(SeriesDescription="Knee low dose", **CAPTURE).document


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_an_export_is_skipped_through_but_a_cut_film_is_not(tmp_path):
    kinds = {
        uid.XRayRadiationDoseSRStorage: "SR",
        uid.GrayscaleSoftcopyPresentationStateStorage: "PR",
        uid.KeyObjectSelectionDocumentStorage: "KO",
        uid.EncapsulatedPDFStorage: "OT",
        uid.MediaStorageDirectoryStorage: "",
        uid.RawDataStorage: "DX",
        "1.3.6.1.4.1.99999.1": "OT",
    }
    for number, (kind, modality) in enumerate(kinds.items()):
        made = pydicom.Dataset()
        made.update({"SOPClassUID": kind, "SOPInstanceUID": "1.2", "Modality": modality})
        made.save_as(tmp_path / f"IM{number}", implicit_vr=True, enforce_file_format=True)
    whole = write_dicom(tmp_path / "whole", KNEE, Modality="DX").read_bytes()
    for length in range(140, 520, 20):
        (tmp_path / f"cut{length}").write_bytes(whole[:length])
    for grade in Grader().grade(tmp_path):
        expected = {"I": "skipped: ", "c": "unreadable", "w": "ok"}[grade.path.name[0]]
        assert grade.status.startswith(expected), grade


def test_a_refusal_names_the_tag_and_can_be_overruled(tmp_path):
    for kind, tags, said in [
        ("view", {"ViewPosition": "LL"}, "ViewPosition"),
        ("side", {"PatientOrientation": ["R", "H"]}, "orientation tag"),
    ]:
        path = write_dicom(tmp_path / kind, KNEE, **tags)
        status = Grader().grade(path)[0].status
        assert said in status and f"--ignore-tags {kind}" in status
        assert Grader(ignore_tags=kind).grade(path)[0].status == "ok"


def test_what_to_ignore_is_checked():
    assert tag_kinds("side, view") == tag_kinds(["view", "side"]) == ("view", "side")
    with pytest.raises(UserError, match=r"veiw.*view, side, patient"):
        Grader(ignore_tags=["veiw"])


def test_views_in_table_cells():
    cells = {"PA": "", "AP/LAT": "", "LL": LATERAL, "skyline": OTHER, "hip AP": OTHER, "1": None}
    assert {cell: parse_view(cell) for cell in cells} == cells
