"""`kneeoa audit`: the counts, the findings and a contact sheet."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from kneeoa.data.counts import count_table, describe_data
from kneeoa.data.dataset import DataSet
from kneeoa.data.exclusions import Exclusions
from kneeoa.data.framing import FRAMINGS, Framing, detect_framing, framed
from kneeoa.data.options import SourceOptions, SplitOptions
from kneeoa.data.records import SPLITS
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from kneeoa.imaging.tags import PLACES
from kneeoa.spreadsheet import write_csv
from kneeoa.storage import output_folder, write_text
from kneeoa.terminal import print_table

_FINDINGS, _SHEET, _TWO_KNEES = "findings.csv", "contact-sheet.png", "two-knees.txt"
_ACROSS, _CAPTION = 8, 18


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
                Image.fromarray(pixels.preprocessing.band(pixels[index])), (x, y + _CAPTION)
            )
            record = audit.records[index]
            file = record.path.name.encode("ascii", "replace").decode()
            side = f", side {record.side}" if pixels.knees[index] == 2 and record.place else ""
            draw.text((x + 2, y + 4), f"{mark}{name}{side}: {file}"[:40], 255)
    return sheet


def audit_source(
    source: str, reading: SourceOptions, splitting: SplitOptions, framing: Framing, out: Path
) -> None:
    """Prints the audit, and raises UserError if training would refuse the data."""
    collection = read_source(source, reading)
    output_folder(out, "audit")
    print(collection.describe(), flush=True)
    framing = detect_framing(collection) if framing == "auto" else framing
    print(f"Framing: {FRAMINGS[framing]}", flush=True)
    audit = DataSet(collection, framed(framing), splitting)
    data, findings = describe_data(collection), audit.findings()
    origin = "generated, as training would" if audit.generated else "as given"
    print_table(f"Splits ({origin})", *count_table(data))
    print(f"\nPatient separation is {data['patient_separation']}.\n")
    for finding in findings:
        print(finding.text(20 if finding.fix else 5) if finding.items else f"{finding.title}: 0")
    for split in SPLITS:
        grades = data["splits"].get(split, {}).get("grades", {})
        if absent := [name for name, count in grades.items() if not count]:
            print(f"The {split} split has no {', '.join(absent)}.")

    listed = [(finding.title, item) for finding in findings for item in finding.items]
    listed += [(f"Left out: {why}", x) for why, items in collection.left_out.items() for x in items]
    listed = listed or [("Nothing found", "")]
    write_csv(out / _FINDINGS, ({"finding": a, "item": b} for a, b in listed), collection.synthetic)
    if unmatched := audit.unmatched(sided=False):
        # What is excluded already stays on the list, which may be the one that excluded it.
        excluded = sorted(Exclusions(reading.exclude, collection.source).entries)
        names = [*excluded, *(record.path for record in unmatched)]
        write_text(out / _TWO_KNEES, "".join(f"{name}\n" for name in names))
    _contact_sheet(audit).save(out / _SHEET)
    print(f"\nEvery item: {out / _FINDINGS}\nWhat the network will see: {out / _SHEET}", flush=True)
    if faults := [finding.title.lower() for finding in findings if finding.items and finding.fix]:
        raise UserError(f"The data is unfit to train on: {'; '.join(faults)}.")
    audit.require_usable_splits()
    print("The data is fit to train on.")
