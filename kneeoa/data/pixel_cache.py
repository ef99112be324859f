"""Images decoded and fitted once, kept on disk and mapped into memory."""

import hashlib
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from kneeoa.data.duplicates import SIGNATURE, fingerprint, signature
from kneeoa.data.matching import labelled_knees
from kneeoa.data.records import Record
from kneeoa.imaging.boxes import Knee, cut
from kneeoa.imaging.images import ImageError, read_image
from kneeoa.imaging.locator import WEIGHTS, NoKnee, shipped_locator
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.models.seen import Seen
from kneeoa.parallel import threaded
from kneeoa.storage import cache_folder, replacing
from kneeoa.terminal import progress

# Part of every key: raise it when decoding, locating, fitting or the facts change.
_VERSION = 4
_KEEP_SECONDS = 30 * 24 * 3600
_FACTS = np.dtype(
    [
        ("stamp", "S32"),
        ("fingerprint", "S24"),
        ("signature", np.int8, (SIGNATURE, SIGNATURE)),
        ("negative", np.bool_),
        ("knees", np.int8),
        ("problem", "S240"),
    ]
)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _stamp(record: Record) -> str:
    """Changes with the file. The change time catches a copy that keeps size and date."""
    name = str(record.path), record.place, record.paired
    try:
        stat = record.path.stat()
    except OSError:
        return _digest(name)
    return _digest(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


@dataclass
class _Shard:
    """One file of squares, with the facts about each in a file beside it."""

    path: Path
    size: int
    _squares: NDArray[np.uint8] | None = None

    def facts(self) -> NDArray[Any]:
        return np.fromfile(self.path.with_suffix(".facts"), _FACTS)

    def squares(self) -> NDArray[np.uint8]:
        if self._squares is None:
            self._squares = np.memmap(self.path, np.uint8, "r").reshape(-1, self.size, self.size)
        return self._squares

    def is_whole(self) -> bool:
        facts = self.path.with_suffix(".facts")
        if not (facts.exists() and self.path.exists()):
            return False
        return facts.stat().st_size * self.size**2 == self.path.stat().st_size * _FACTS.itemsize

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shard, (self.path, self.size)  # A spawned worker maps the file; it gets no copy.


def _find(image: NDArray[np.float32], how: Preprocessing) -> Sequence[Knee | None]:
    """An image that needs no locator is one knee, which has no box."""
    try:
        return shipped_locator().find(image) if how.needs_locator(image) else [None]
    except NoKnee:
        return []


def _decode(record: Record, how: Preprocessing) -> tuple[NDArray[np.uint8], tuple[Any, ...]]:
    """The square is the record's knee, or the whole picture where that cannot be told."""
    try:
        found = _find(image := read_image(record.path), how)
        own = labelled_knees(record, [knee.half if knee else "" for knee in found])
        square, negative = how.fit(image, found[own[0]] if len(own) == 1 else None)
    except ImageError as error:
        blank = np.zeros((how.size,) * 2, np.uint8)
        return blank, ("", 0, False, 1, str(error).encode(errors="replace"))
    shown = image
    if knee := found[own[0] if own else 0] if found else None:
        negative = knee.negative
        # Full films from one machine share so much outline that their thumbnails would match.
        if math.prod(knee.frame.size) < image.size / 5:
            shown = cut(image, knee.frame, how.size)[0]
    detail = (-1 if negative else 1) * signature(shown)
    return square, (fingerprint(image), detail, negative, len(found) if own else 0, b"")


def _build(
    shard: _Shard,
    records: Sequence[Record],
    stamps: list[str],
    older: list[_Shard],
    how: Preprocessing,
) -> None:
    """Writes a shard, taking unchanged images from the shards that it replaces."""
    known = {
        row["stamp"].decode(): (old, index, row.item()[1:])
        for old in older
        for index, row in enumerate(old.facts())
        if not row["problem"]
    }

    def load(index: int) -> tuple[NDArray[np.uint8], tuple[Any, ...]]:
        if stamps[index] not in known:
            return _decode(records[index], how)
        old, place, row = known[stamps[index]]
        return old.squares()[place], row

    facts = np.zeros(len(records), _FACTS)
    if how.locate != "never":
        shipped_locator()  # Once, before the threads all ask for it.
    with replacing(shard.path) as file:
        loaded = progress("Decoding", len(records), threaded(load, range(len(records))))
        for index, (square, row) in enumerate(loaded):
            file.write(square.tobytes())
            facts[index] = (stamps[index], *row)
    with replacing(shard.path.with_suffix(".facts")) as file:
        file.write(facts.tobytes())


def _open_shard(
    name: tuple[str, str], records: Sequence[Record], how: Preprocessing
) -> tuple[_Shard, NDArray[Any]]:
    locator = how.locate != "never" and WEIGHTS.stat().st_mtime_ns
    folder, slot = cache_folder("pixels"), _digest(_VERSION, name, how, locator)
    stamps = [_stamp(record) for record in records]
    shard = _Shard(folder / f"{slot}-{_digest(stamps)}.pixels", how.size)
    with FileLock(folder / f"{slot}.lock"):
        # A failure to read may have passed, so such a shard is tried again.
        if not shard.is_whole() or (shard.facts()["problem"] != b"").any():
            older = [_Shard(path, how.size) for path in folder.glob(f"{slot}-*.pixels")]
            _build(shard, records, stamps, [old for old in older if old.is_whole()], how)
        for path in folder.glob("*-*"):
            with suppress(OSError):
                if path.stem == shard.path.stem:
                    os.utime(path)
                elif slot in path.name or time.time() - path.stat().st_mtime > _KEEP_SECONDS:
                    path.unlink()
        shard.squares()
        return shard, shard.facts()


class Pixels:
    """The fitted square of each record, and what decoding found out about it."""

    def __init__(self, source: Path, records: Sequence[Record], preprocessing: Preprocessing):
        self.preprocessing = preprocessing
        self._shards: list[_Shard] = []
        self._places = np.zeros((len(records), 2), np.int64)
        facts = np.zeros(len(records), _FACTS)
        # A shard for each given split lets runs that skip the test split share the others.
        for split in sorted({record.split for record in records}):
            members = [index for index, record in enumerate(records) if record.split == split]
            own = [records[index] for index in members]
            shard, facts[members] = _open_shard((str(source), split), own, preprocessing)
            self._places[members] = [(len(self._shards), place) for place in range(len(members))]
            self._shards.append(shard)
        self.fingerprints: list[str] = facts["fingerprint"].astype(str).tolist()
        self.signatures: NDArray[np.int8] = facts["signature"].copy()
        self.negatives: list[bool] = facts["negative"].tolist()
        # In each record's picture; 0 where the labelled one is not among them.
        self.knees: list[int] = facts["knees"].tolist()
        self.problems = [problem.decode(errors="ignore") for problem in facts["problem"]]

    def seen(self, indices: Sequence[int]) -> Seen:
        """What a model that learns from these images keeps of them."""
        return Seen(frozenset(self.fingerprints[index] for index in indices))

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        shard, place = self._places[index]
        return np.array(self._shards[shard].squares()[place])
