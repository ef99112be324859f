"""Splitting by patient, stratified by grade."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from kneeoa.data.labels import id_key
from kneeoa.data.options import SplitOptions
from kneeoa.data.records import Record
from kneeoa.errors import UserError
from kneeoa.spreadsheet import read_csv, write_csv
from kneeoa.tasks import GRADES

Group = Sequence[Record]
SPLITS_FILE = "splits.csv"


def _deal(groups: Sequence[Group], shares: Mapping[str, float], seed: int) -> None:
    """Gives each group to the part that has least of its share of the group's grades."""
    parts = [part for part, share in shares.items() if share > 0]
    counts = [np.bincount([r.grade for r in group], minlength=len(GRADES)) for group in groups]
    totals = np.maximum(np.sum(counts, axis=0), 1) if groups else np.ones(len(GRADES))
    targets = np.outer([shares[part] for part in parts], totals)
    held = np.zeros_like(targets)
    # Heavy groups, with many images or rare grades, go first; light ones then even things out.
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    for index in sorted(shuffled, key=lambda index: -(counts[index] / totals).sum()):
        part = int(np.argmin((held / targets) @ (counts[index] / totals)))
        held[part] += counts[index]
        for record in groups[int(index)]:
            record.split = parts[part]


def _within(groups: Sequence[Group], *splits: str) -> list[Group]:
    """A group that also reaches into another split stays as it is, for the audit to refuse."""
    return [group for group in groups if all(record.split in splits for record in group)]


def assign_splits(groups: Sequence[Group], given: set[str], options: SplitOptions) -> None:
    """Completes `record.split` so that no group is divided. `given` names the source's splits."""
    seed, val, test = options.split_seed, options.val_share, options.test_share
    for group in groups:
        for record in group:
            if record.in_test:  # also after data.splits=new, which forgets every split
                record.split, given = "test", given | {"test"}
        known = next((record.split for record in group if record.split), "")
        for record in group:
            barred = known == "test" and record.in_test is False
            record.split = record.split or ("train" if barred else known)
    if options.folds:
        pool = _within(groups, "", "train", "val")
        _deal(pool, {str(fold): 1 for fold in range(options.folds)}, seed)
        held_out = "val" if "test" in given else "test"
        for record in (record for group in pool for record in group):
            record.split = held_out if record.split == str(options.fold) else "train"
        given, undealt = {held_out}, []
    else:
        undealt = _within(groups, "")
    rest = {"train": 1 - val, "val": val}
    if given and "val" not in given:
        _deal(_within(groups, "train"), rest, seed)
    _deal([group for group in undealt if any(r.in_test is False for r in group)], rest, seed)
    _deal(_within(undealt, ""), {"train": 1 - val - test, "val": val, "test": test}, seed)


def save_splits(
    run: Path, records: Sequence[Record], fingerprints: Sequence[str], synthetic: bool
) -> None:
    rows = (
        {"path": r.path, "split": r.split, "patient": r.patient, "grade": r.grade, "fingerprint": f}
        for r, f in zip(records, fingerprints, strict=True)
    )
    write_csv(run / SPLITS_FILE, rows, synthetic)


def keep_earlier_splits(run: Path, records: Sequence[Record], fingerprints: Sequence[str]) -> None:
    """Gives each record the split that its pixels, its path or its patient had in `run`."""
    if any(record.in_test is not None for record in records):
        raise UserError(
            f"data.splits={run} and data.test_where each choose a test split. Drop one."
        )
    if not (run / SPLITS_FILE).is_file():
        raise UserError(f"data.splits={run} holds no {SPLITS_FILE}. Use given, new or a run.")
    earlier: dict[tuple[int, str], str] = {}
    for row in read_csv(run / SPLITS_FILE):
        keys = (row["fingerprint"], row["path"], id_key(row["patient"]))
        earlier |= {(kind, key): row["split"] for kind, key in enumerate(keys) if key}
    matched = False
    for record, pixels in zip(records, fingerprints, strict=True):
        keys = (pixels, str(record.path), id_key(record.patient))
        split = next((earlier[key] for key in enumerate(keys) if key in earlier), "")
        record.split, matched = split or record.split, matched or bool(split)
    if not matched:
        raise UserError(f"data.splits={run} shares no image or patient with this data.")
