"""The audit's files: the findings, a contact sheet and the films of two knees."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from kneeoa.data.dataset import DataSet, Finding
from kneeoa.data.exclusions import Exclusions, is_list
from kneeoa.data.framing import FRAMINGS, NARROW_BAND, Framing, detect_framing, framed
from kneeoa.data.options import SourceOptions, SplitOptions
from kneeoa.data.records import Collection
from kneeoa.data.sources import read_source
from kneeoa.imaging.tags import PLACES
from kneeoa.outputs import OutputFolder, numbered
from kneeoa.spreadsheet import write_csv
from kneeoa.storage import replacing, write_text

_FINDINGS, _SHEET, _TWO_KNEES = "findings.csv", "contact-sheet.png", "two-knees.txt"
_ACROSS, _CAPTION = 8, 18


@dataclass(frozen=True)
class Audit:
    """`files` are by what they are for."""

    dataset: DataSet
    findings: list[Finding]
    files: dict[str, Path]


def _contact_sheet(audit: DataSet) -> Image.Image:
    """A row for each grade and for each special case, as the network will see them."""
    pixels, scale = audit.pixels, audit.collection.scale
    readable = [index for index, problem in enumerate(pixels.problems) if not problem]
    gradable = [*filter(audit.is_gradable, readable)]
    rows = {
        name: [i for i in gradable if scale.label(audit.records[i].grade) == label]
        for label, name in enumerate(scale.names)
    }
    rows["negative, turned"] = [index for index in readable if pixels.negatives[index]]
    for place in PLACES[2]:
        rows[f"{place} of two"] = [
            i for i in readable if pixels.knees[i] == 2 and audit.records[i].place == place
        ]
    rows["no knee"] = [index for index in readable if not audit.is_gradable(index)]
    rows = {name: members for name, members in rows.items() if members}
    height, width = pixels.preprocessing.shape
    sheet = Image.new("L", (_ACROSS * (width + 2), max(1, len(rows)) * (height + _CAPTION)))
    draw, mark = ImageDraw.Draw(sheet), "synthetic " * audit.collection.synthetic
    for row, (name, members) in enumerate(rows.items()):
        for column, index in enumerate(np.random.default_rng(0).permutation(members)[:_ACROSS]):
            x, y = column * (width + 2), row * (height + _CAPTION)
            sheet.paste(
                Image.fromarray(pixels.preprocessing.band(pixels[int(index)])), (x, y + _CAPTION)
            )
            record = audit.records[index]
            file = record.path.name.encode("ascii", "replace").decode()
            side = f", side {record.side}" if pixels.knees[index] == 2 and record.place else ""
            draw.text((x + 2, y + 4), f"{mark}{name}{side}: {file}"[:40], 255)
    return sheet


def _write_findings(path: Path, findings: list[Finding], collection: Collection) -> None:
    listed = [(finding.title, item) for finding in findings for item in finding.items]
    listed += [(f"Left out: {why}", x) for why, items in collection.left_out.items() for x in items]
    listed = listed or [("Nothing found", "")]
    write_csv(path, ({"finding": a, "item": b} for a, b in listed), collection.synthetic)


def audit(
    source: Any,
    reading: SourceOptions,
    splitting: SplitOptions,
    framing: Framing,
    out: Path,
    tell: Callable[[str], None],
) -> Audit:
    """`source` is as `read_source` takes it. `tell` hears how it is read, before the slow part."""
    # The list of two-knee films is an input too, which the user may edit: of this call, or of runs.
    inputs = {Path(entry).resolve() for entry in reading.exclude if is_list(entry)}
    lists = numbered(out.expanduser().resolve() / _TWO_KNEES)
    two_knees = next(path.name for path in lists if path not in inputs)
    output = OutputFolder(out, "audit", [_FINDINGS, _SHEET, two_knees], lasting="two-knees*.txt")
    collection = read_source(source, reading)
    files = {"Every item": out / _FINDINGS, "What the network will see": out / _SHEET}
    with output.writing() as folder:
        tell(collection.describe())
        framing = detect_framing(collection) if framing == "auto" else framing
        tell(f"Framing: {FRAMINGS[framing]}")
        # The default recipe's band, so that training finds these pixels in the cache.
        dataset = DataSet(collection, framed(framing, rows=NARROW_BAND), splitting)
        _write_findings(folder / _FINDINGS, findings := dataset.findings(), collection)
        with replacing(folder / _SHEET) as file:
            _contact_sheet(dataset).save(file, "PNG")
        if unmatched := dataset.unmatched(sided=False):
            # What is excluded already stays on the list, so that it can stand for the earlier one.
            excluded = sorted(Exclusions(reading.exclude, collection.source).entries)
            names = [*excluded, *(record.path for record in unmatched)]
            write_text(folder / two_knees, "".join(f"{name}\n" for name in names))
            files["To leave out the films of two knees, exclude"] = out / two_knees
    return Audit(dataset, findings, files)
