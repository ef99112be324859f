"""Who and which knee an image shows, where no table says so."""

import re
from dataclasses import replace
from pathlib import Path

from kneeoa.data.columns import name_column
from kneeoa.data.labels import id_key, name_key
from kneeoa.data.options import SourceOptions
from kneeoa.data.records import Collection, Record
from kneeoa.errors import UserError, listing
from kneeoa.imaging.tags import Tags, place_of, side_at, tags_of
from kneeoa.imaging.words import parse_side

OAI_NAME = re.compile(r"^(?P<patient>\d{7})(?:(?P<side>[LRlr])(?![a-zA-Z])|_[12](?!\d))")


def _apply_name(record: Record, pattern: re.Pattern[str], *texts: str) -> bool:
    found = next(filter(None, map(pattern.search, texts)), None)
    if found is None:
        return False
    named = found.groupdict()
    record.patient = record.patient or named.get("patient") or found[min(1, pattern.groups)] or ""
    if not (record.side or record.place) and named.get("side"):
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
        if {record.side, side := side_at(record.place, tags) or tags.side} == {"L", "R"}:
            faults.append(f"{record}: side {record.side}, but tagged {side}")
    if faults:
        raise UserError(
            f"The labels and the DICOM tags disagree:{listing(faults, 100)}\n"
            "Mend the rows, or leave the files out with data.exclude=NAME. If it is the tags that "
            "are wrong, set data.ignore_tags=side or =patient."
        )


def _apply_people(collection: Collection) -> None:
    """Takes a column of patients' names for the ids that are lacking."""
    records = collection.records
    column = name_column(records[0].columns) if records else None
    if column is None:
        return
    spellings: dict[str, str] = {}
    mixed = any(record.patient for record in records)  # Someone may then go by an id and a name.
    for record in records:
        if not record.patient and (key := name_key(record.columns[column])):
            record.patient = spellings.setdefault(key, record.columns[column])
            record.guessed = mixed
    if spellings:
        collection.reading.append(f"patients without an id are told apart by {column}")


def identify(collection: Collection, options: SourceOptions) -> None:
    """Fills gaps from the pattern, DICOM tags, people's names and OAI-style names, in that order.

    Documents, and films whose tags name another view or body part, are left out.
    """
    root = collection.source if collection.source.is_dir() else collection.source.parent
    kept, unmatched, tagged, pattern = [], list[Path](), [], options.patient_pattern
    for record in collection.records:
        path, tags = record.path, tags_of(record.path, options.ignore_tags)
        record.guessed = record.guessed and bool(record.patient)
        record.turn = "side" not in options.ignore_tags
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
            if tags.patient and not record.patient:
                record.patient, record.guessed = tags.patient, True
            # Some anonymisers put the examination's number in the patient's place.
            if id_key(record.patient) == id_key(tags.patient) != id_key(tags.accession):
                record.guessed = False
            record.side = record.side or (
                side_at(record.place, tags) if record.place else tags.side
            )
            record.visit = record.visit or tags.date
        kept.append((record, (tags and tags.right_knee_on) or options.right_knee_on or ""))
    if unmatched:
        raise UserError(
            f"data.patient_pattern={pattern} finds no patient in these names:{listing(unmatched)}\n"
            "Widen the pattern, or leave the files out with data.exclude=NAME."
        )
    _require_agreement(tagged)
    collection.records = [record for record, _ in kept]
    if options.patient_column != "none":
        _apply_people(collection)
    for record, right_knee_on in kept:
        lacking = not record.patient
        if _apply_name(record, OAI_NAME, record.path.stem) and lacking:
            record.guessed = True  # Accession numbers have seven digits too.
        record.place = record.place or place_of(record.side, right_knee_on)


def is_named_by_id(record: Record) -> bool:
    """Whether the file's whole name is the record's patient and side, as `9003175L` is."""
    return bool(record.side) and record.path.stem == record.patient + record.side


def count_patients(records: list[Record]) -> int:
    return len({id_key(record.patient) for record in records if record.patient})


def separation(records: list[Record]) -> str:
    """Whether patient ids show that no patient is in two splits."""
    unknown = sum(not record.patient for record in records)
    if unknown:
        return f"unverified: {unknown} of {len(records)} images have no patient id"
    if guessed := sum(record.guessed for record in records):
        return f"unverified: the ids of {guessed} of {len(records)} images may not be patients'"
    return "verified by patient id"
