"""Several sources as one collection."""

import os
from collections import Counter
from collections.abc import Sequence

from kneeoa.data.labels import cell_of, id_key, in_source
from kneeoa.data.records import Collection
from kneeoa.errors import UserError, listing
from kneeoa.tasks import Task


def _coarsest(parts: Sequence[Collection]) -> Task:
    """The scale of one source that every other's labels can be put into."""
    scales = [part.scale for part in parts if part.records] or [parts[0].scale]
    coarsest = min(scales, key=lambda scale: len(scale.classes))
    for scale in scales:
        if any(coarsest.label(c[0]) != coarsest.label(c[-1]) for c in scale.classes):
            raise UserError(
                f"One source has labels for {', '.join(coarsest.names)} and another for "
                f"{', '.join(scale.names)}, and neither can be put into the other's classes. "
                "Leave one out, or mend its `labels`."
            )
    return coarsest


def _require_own_files(parts: Sequence[Collection]) -> None:
    """Dropping the repeats would not do: their patients would still count as two people."""
    first: dict[str, int] = {}
    twice = {
        f"{record.path}: sources {earlier} and {number}": None
        for number, part in enumerate(parts, 1)
        for record in part.records
        if (earlier := first.setdefault(os.path.realpath(record.path), number)) != number
    }
    if twice:
        raise UserError(
            f"These files are in more than one source:{listing([*twice])}\n"
            "Put the rows of the same patients into one table, or drop a source."
        )


def _keep_patients_apart(parts: Sequence[Collection], into: Collection) -> None:
    """Each source is a register of its own, but the OAI is one, and so is a table listed twice."""
    registers: dict[object, int] = {}
    ids = set()
    for number, part in enumerate(parts, 1):
        register = registers.setdefault("OAI" if part.oai else part.source, number)
        if register != number:
            part.reading.append(f"its patient ids are those of source {register}")
        for record in part.records:
            ids.add((id_key(record.patient), register))
            record.patient = in_source(record.patient, register)
    if alike := sum(count > 1 for count in Counter(key for key, _ in ids if key).values()):
        into.reading.append(f"ids in more than one source, taken for different people: {alike}")


def merge(parts: Sequence[Collection]) -> Collection:
    """Takes over the parts' records, and gives them one scale and the same columns."""
    if len(parts) == 1:
        return parts[0]
    _require_own_files(parts)
    merged = Collection(parts[0].source, _coarsest(parts), sources=len(parts))
    merged.synthetic = any(part.synthetic for part in parts if part.records)
    _keep_patients_apart(parts, merged)
    for number, part in enumerate(parts, 1):
        merged.records += part.records
        merged.reading.append(f"source {number}: {len(part.records)} images in {part.source}")
        merged.reading += [f"  {line}" for line in part.reading]
        for why, items in part.left_out.items():
            merged.left_out[why] += [f"source {number}: {item}" for item in items]
    scale = merged.scale
    if any(record.scale != scale for record in merged.records):
        merged.reading.append(f"all labels are put into the classes {', '.join(scale.names)}")
    names = dict.fromkeys(name for part in parts for r in part.records[:1] for name in r.columns)
    for record in merged.records:
        record.grade = scale.classes[scale.label(record.grade)][0]
        record.columns = {name: cell_of(record.columns, name) or "" for name in names}
    return merged
