"""Who and which knee an image shows, where no table says so."""

import re
from dataclasses import replace
from pathlib import Path

from kneeoa.data.labels import id_key
from kneeoa.data.records import Collection, Record
from kneeoa.errors import UserError, listing
from kneeoa.imaging.tags import Tags, place_of, tags_of
from kneeoa.imaging.words import parse_side

OAI_NAME = re.compile(r"^(?P<patient>\d{7})(?:(?P<side>[LRlr])(?![a-zA-Z])|_[12](?!\d))")


def _apply_name(record: Record, pattern: re.Pattern[str], *texts: str) -> bool:
    found = next(filter(None, map(pattern.search, texts)), None)
    if found is None:
        return False
    named = found.groupdict()
    record.patient = record.patient or named.get("patient") or found[min(1, pattern.groups)] or ""
    if not record.side and named.get("side"):
        record.side = parse_side(named["side"]) or ""
        # The rest of the name, such as _V06, may be all that tells two visits apart.
        record.visit = record.visit or named.get("visit") or found.string.replace(found[0], "")
    return bool(record.patient)


def _require_agreement(tagged: list[tuple[Record, Tags]]) -> None:
    """Refuses labels that point at another knee's film.

    A table may use pseudonyms, so its ids are held to the tags only where most of them match.
    """
    named = [(record, tags) for record, tags in tagged if record.patient and tags.patient]
    others = [(r, tags) for r, tags in named if id_key(r.patient) != id_key(tags.patient)]
    others = others if 2 * len(others) < len(named) else []
    faults = [f"{r}: patient {r.patient}, but tagged {tags.patient}" for r, tags in others]
    for record, tags in tagged:
        if {record.side, tags.side} == {"L", "R"}:
            faults.append(f"{record}: side {record.side}, but tagged {tags.side}")
    if faults:
        raise UserError(
            f"The labels and the DICOM tags disagree:{listing(faults, 100)}\n"
            "Mend the rows, or leave the files out with data.exclude=NAME."
        )


def identify(collection: Collection, pattern: str | None, right_knee_on: str | None) -> None:
    """Fills gaps from `pattern`, DICOM tags and OAI-style names, in that order.

    Films whose tags name another view or body part are left out.
    """
    root = collection.source if collection.source.is_dir() else collection.source.parent
    kept, unmatched, tagged = [], list[Path](), []
    for record in collection.records:
        path, tags = record.path, tags_of(record.path)
        if pattern:
            inside = path.relative_to(root) if path.is_relative_to(root) else path
            texts = (path.stem, path.name, inside.as_posix())
            if not _apply_name(record, re.compile(pattern), *texts) and not record.patient:
                unmatched.append(path)
        if tags:
            if tags.unusable:
                collection.left_out[tags.unusable].append(str(record))
                continue
            tagged.append((replace(record), tags))
            record.patient = record.patient or tags.patient
            record.side = record.side or tags.side
            record.visit = record.visit or tags.date
        _apply_name(record, OAI_NAME, path.stem)
        record.place = place_of(record.side, (tags and tags.right_knee_on) or right_knee_on or "")
        kept.append(record)
    if unmatched:
        raise UserError(
            f"data.patient_pattern={pattern} finds no patient in these names:{listing(unmatched)}\n"
            "Widen the pattern, or leave the files out with data.exclude=NAME."
        )
    _require_agreement(tagged)
    collection.records = kept


def count_patients(records: list[Record]) -> int:
    return len({id_key(record.patient) for record in records if record.patient})


def separation(records: list[Record]) -> str:
    """Whether patient ids show that no patient is in two splits."""
    unknown = sum(not record.patient for record in records)
    if unknown:
        return f"unverified: {unknown} of {len(records)} images have no patient id"
    return "verified by patient id"
