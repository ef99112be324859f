"""What a DICOM header says that its file shows. Codes outrank free text."""

import re
from collections.abc import Iterator

from pydicom import Dataset, FileDataset
from pydicom.uid import UID

from kneeoa.imaging.header import numbers, orientation, text, values
from kneeoa.imaging.words import FRONTAL, LATERAL, OTHER, is_of_knee, parse_side, sides_in, views_in

# What is wrong with a file, and the keyword of the tag that says so. Both are empty if nothing is.
Finding = tuple[str, str]
PAGE = "dose page or other picture of text"

_OTHER_MODALITIES = {"CT", "MR", "NM", "PT", "US", "ES", "OP", "OCT", "SM", "XC"}
_DOCUMENT_MODALITIES = {"SR", "PR", "KO", "DOC"}
_PAGE_TITLE = re.compile(r"dos(e|is).?(report|info|sheet|summary|record|page|bericht|proto)", re.I)
_PAGE_HINT = re.compile(r"screen|dos[ei]|report|proto[ck]ol|summary|request|document", re.I)
_LARGEST_SCREEN = 2560 * 1600
# Texts about one series, and about a whole study, each with the most telling first.
_OF_FILM = (
    "ViewName",
    "SeriesDescription",
    "ProtocolName",
    "AcquisitionDeviceProcessingDescription",
)
_OF_STUDY = (
    "PerformedProcedureStepDescription",
    "StudyDescription",
    "RequestedProcedureDescription",
)
# SNOMED's codes, new and old, since the meaning beside them may be in any language.
_CODES = {
    "frontal": "399033003 R-10202 399348003 R-10206 272479007 R-40888 R-10214",
    "lateral": "399067008 R-102CD 399173006 R-10236 399198007 R-10232 399260004 R-10224 "
    "399352003 R-10228 30730003 G-A145",
    "oblique": "399182000 R-102C1 399312000 R-10208 399059000 R-10216 399160007 R-10204 "
    "260427002 R-40783 260426006 R-40782 399099002 R-10230 399368009 R-10226",
    "axial": "399061009 R-10241 399110001 R-102C2",
    "knee": "72696002 T-D9200",
    "left": "7771000 G-A101",
    "right": "24028007 G-A100",
    "both": "51440002 G-A102",
}
_MEANINGS = {code: meaning for meaning, codes in _CODES.items() for code in codes.split()}


def _meaning(header: Dataset, sequence: str) -> str:
    return ", ".join(
        _MEANINGS.get(text(item, "CodeValue")) or text(item, "CodeMeaning")
        for item in values(header, sequence)
    )


def _class(film: FileDataset) -> UID:
    return UID(text(film, "SOPClassUID") or text(film.file_meta, "MediaStorageSOPClassUID"))


def _holds_no_image(film: FileDataset) -> bool:
    """As against an image that was cut short."""
    kind, modality = _class(film), text(film, "Modality").upper()
    if modality in ("CR", "DX") and ("Rows" in film or (kind.is_private and "ImageType" in film)):
        return False
    if kind.keyword:
        return "Image" not in kind.name
    is_makers_own = bool(kind and modality) and kind.is_private
    return "Rows" not in film and (is_makers_own or modality in _DOCUMENT_MODALITIES)


def document(film: FileDataset, believe_text: bool) -> Finding:
    """A file that holds no image, or a picture that calls itself a document."""
    if _holds_no_image(film):
        return "DICOM file without an image", "SOPClassUID"
    if believe_text and text(film, "Modality").upper() in _DOCUMENT_MODALITIES:
        return PAGE, "Modality"
    if believe_text and "Secondary Capture" in _class(film).name:
        for tag in ("SeriesDescription", "ImageType"):
            if _PAGE_TITLE.search(text(film, tag)):
                return PAGE, tag
    return "", ""


def may_be_page(film: FileDataset) -> bool:
    """Radiographs are stored as captures too, so that only the pixels can tell."""
    said = " ".join(text(film, tag) for tag in ("ImageType", "SeriesDescription"))
    if _PAGE_HINT.search(said) or text(film, "Modality").upper() in _DOCUMENT_MODALITIES:
        return True
    rows, columns = ([*numbers(film, tag), 0][0] for tag in ("Rows", "Columns"))
    scanned = text(film, "ConversionType") == "SD"
    return "Secondary Capture" in _class(film).name and (
        rows * columns <= _LARGEST_SCREEN or scanned
    )


def _body_part(film: Dataset) -> Finding:
    """Devices leave BodyPartExamined at a default, so any word of a knee outranks it."""
    coded = is_of_knee(_meaning(film, "AnatomicRegionSequence"))
    if coded is not None:
        return ("", "") if coded else (OTHER, "AnatomicRegionSequence")
    said = {tag: is_of_knee(text(film, tag)) for tag in ("BodyPartExamined", *_OF_FILM)}
    against = [tag for tag, knee in said.items() if knee is False]
    return (OTHER, against[0]) if against and not any(said.values()) else ("", "")


def _views(film: Dataset) -> Iterator[tuple[set[str], str]]:
    yield views_in(_meaning(film, "ViewCodeSequence")), "ViewCodeSequence"
    yield views_in(text(film, "ViewPosition"), codes=True), "ViewPosition"
    _, across, tag = orientation(film)
    # Devices write left or right whatever the view, so those say nothing.
    yield {LATERAL} if across in ("A", "P") else set(), tag
    for tag in (*_OF_FILM, "BodyPartExamined"):
        yield views_in(text(film, tag)), tag


def objection(film: FileDataset) -> Finding:
    """Why an image is not a frontal knee radiograph."""
    if text(film, "Modality").upper() in _OTHER_MODALITIES:
        return "not a radiograph", "Modality"
    intent = text(film, "PresentationIntentType").upper()
    if "PROCESSING" in (intent or _class(film).name.upper()):
        return "raw detector data", "PresentationIntentType" if intent else "SOPClassUID"
    if (part := _body_part(film))[0]:
        return part
    for views, tag in _views(film):
        if views == {FRONTAL}:
            break
        if views and FRONTAL not in views:  # With it, the text lists a study's views.
            return OTHER if OTHER in views else LATERAL, tag
    return "", ""


def side(film: Dataset) -> str:
    """`L`, `R`, `B` for both, or empty."""
    for tag in ("ImageLaterality", "FrameLaterality", "Laterality"):
        if found := parse_side(text(film, tag)):
            return found
    for part in ("AnatomicRegion", "PrimaryAnatomicStructure"):
        for item in [*values(film, f"{part}Sequence"), film]:
            said = _meaning(item, f"{part}ModifierSequence") or text(item, "CodeMeaning")
            if sides := sides_in(said):
                return sides.pop() if len(sides) == 1 else "B"
    for tag in ("BodyPartExamined", *_OF_FILM, *_OF_STUDY):
        said = text(film, tag)
        # A study's side may be that of another limb in it.
        if (sides := sides_in(said)) and (tag not in _OF_STUDY or is_of_knee(said)):
            # Text that names both is as often a study of two films as a film of two knees.
            return sides.pop() if sides in ({"L"}, {"R"}) else ""
    return parse_side(text(film, "ImageComments")) or ""
