"""Images decoded and fitted once, kept on disk and mapped into memory."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from kneeoa.data.cache_files import RECIPE, clear, digest, own_folder
from kneeoa.data.duplicates import fingerprint, near_pairs
from kneeoa.data.matching import labelled_knees
from kneeoa.data.records import Record
from kneeoa.errors import UserError
from kneeoa.imaging.films import Film
from kneeoa.imaging.images import ImageError
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.imaging.sketches import VIEW
from kneeoa.models.seen import Seen
from kneeoa.parallel import in_processes
from kneeoa.storage import read_json, replacing, write_bytes, write_json
from kneeoa.terminal import progress

_FACTS = np.dtype(
    [
        ("stamp", "S32"),
        ("last_view", np.int64),
        ("fingerprint", "S24"),
        ("negative", np.bool_),
        ("knees", np.int8),
        ("problem", "S240"),
    ]
)
# A square, its picture's views, and its facts from the fingerprint on.
_Decoded = tuple[NDArray[np.uint8], NDArray[Any], tuple[Any, ...]]


def _stamp(record: Record) -> str:
    """Changes with the file. The change time catches a copy that keeps size and date."""
    name = str(record.path), record.place, record.paired, record.turn
    try:
        stat = record.path.stat()
    except OSError:
        return digest(name)
    return digest(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


class _Shard:
    """One file of squares, with their views and facts in files beside it."""

    def __init__(self, path: Path, size: int):
        self.path, self.size = path, size
        self.squares = np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, size, size)
        self.facts = np.asarray(np.memmap(path.with_suffix(".facts"), _FACTS, "r"))
        self._views = np.asarray(np.memmap(path.with_suffix(".views"), VIEW, "r"))
        if (len(self.squares), len(self._views)) != (len(self.facts), self._end(len(self.facts))):
            raise ValueError(f"the files beside {path} do not belong together")

    def _end(self, count: int) -> int:
        """How many views the first `count` squares have."""
        return int(self.facts["last_view"][count - 1]) + 1 if count else 0

    def views(self, place: int) -> NDArray[Any]:
        return self._views[self._end(place) : self._end(place + 1)]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shard, (self.path, self.size)  # A loader's worker maps the files; it gets no copy.


def _whole(path: Path, size: int) -> _Shard | None:
    try:
        return _Shard(path, size)
    except FileNotFoundError, ValueError:
        return None


def _decode(record: Record, how: Preprocessing, recipe: str) -> _Decoded:
    """The square is the record's knee, or the whole picture where that cannot be told."""
    if recipe != RECIPE:  # A worker has imported other code than its parent did.
        raise UserError("kneeoa or a library has changed since Python started. Start it again.")
    try:
        film = Film(record.path, [how], record.turn)
        found, own = film.knees, labelled_knees(record, film.knees)
        own = [index for index in own if not ((knee := found[index]) and knee.replaced)]
        square, negative = how.fit(film.image, found[own[0]] if len(own) == 1 else None)
    except ImageError as error:
        blank = np.zeros((how.size,) * 2, np.uint8)
        return blank, np.zeros(1, VIEW), ("", False, 1, str(error).encode(errors="replace"))
    if knee := found[own[0] if own else 0] if found else None:
        negative = knee.negative
    facts = fingerprint(film.image), negative, len(found) if own else 0, b""
    return square, film.views(), facts


def _build(
    path: Path,
    records: Sequence[Record],
    stamps: list[str],
    older: list[_Shard],
    how: Preprocessing,
) -> _Shard:
    """Writes a shard, taking unchanged images from the shards that it replaces."""
    known = {
        row["stamp"].decode(): (old.squares[place], old.views(place), row.item()[2:])
        for old in older
        for place, row in enumerate(old.facts)
        if not row["problem"]
    }

    new = [record for record, stamp in zip(records, stamps, strict=True) if stamp not in known]
    decoded = in_processes(partial(_decode, how=how, recipe=RECIPE), new, len(new))
    facts, last_view = np.zeros(len(records), _FACTS), -1
    with replacing(path) as squares, replacing(path.with_suffix(".views")) as all_views:
        for index, stamp in enumerate(progress("Decoding", len(stamps), stamps)):
            square, shown, row = known.get(stamp) or next(decoded)
            squares.write(square.tobytes())
            all_views.write(shown.tobytes())
            last_view += len(shown)
            facts[index] = (stamp, last_view, *row)
    next(decoded, None)  # Ends the pool.
    write_bytes(path.with_suffix(".facts"), facts.tobytes())
    return _Shard(path, how.size)


def _open_shard(name: tuple[str, str], records: Sequence[Record], how: Preprocessing) -> _Shard:
    folder, slot = own_folder(), digest(RECIPE, name, how)
    stamps = [_stamp(record) for record in records]
    path = folder / f"{slot}-{digest(stamps)}.pixels"
    with FileLock(folder / f"{slot}.lock"):
        # A failure to read may have passed, so such a shard is tried again.
        if not (shard := _whole(path, how.size)) or (shard.facts["problem"] != b"").any():
            older = (_whole(old, how.size) for old in folder.glob(f"{slot}-*.pixels"))
            shard = _build(path, records, stamps, [*filter(None, older)], how)
        clear(path, slot)
        return shard


class Pixels:
    """The fitted square of each record, and what decoding found out about it."""

    def __init__(self, source: Path, records: Sequence[Record], preprocessing: Preprocessing):
        self.preprocessing = preprocessing
        self._shards: list[_Shard] = []
        self._places = np.zeros((len(records), 2), np.int32)
        # A shard for each given split lets runs that skip the test split share the others.
        for split in sorted({record.split for record in records}):
            members = [index for index, record in enumerate(records) if record.split == split]
            self._places[members] = [(len(self._shards), place) for place in range(len(members))]
            own = [records[index] for index in members]
            self._shards.append(_open_shard((str(source), split), own, preprocessing))

    def __getstate__(self) -> dict[str, Any]:
        """Each of a loader's workers gets a pickle, and needs none of the facts."""
        return {name: vars(self)[name] for name in ("preprocessing", "_shards", "_places")}

    def _facts(self, name: str) -> list[Any]:
        columns = [shard.facts[name].tolist() for shard in self._shards]
        return [columns[shard][place] for shard, place in self._places.tolist()]

    @cached_property
    def fingerprints(self) -> list[str]:
        return [mark.decode() for mark in self._facts("fingerprint")]

    @cached_property
    def negatives(self) -> list[bool]:
        return self._facts("negative")

    @cached_property
    def knees(self) -> list[int]:
        """How many each record's picture shows; 0 where the labelled one is not among them."""
        return self._facts("knees")

    @cached_property
    def problems(self) -> list[str]:
        return [problem.decode(errors="ignore") for problem in self._facts("problem")]

    def views(self, index: int) -> NDArray[Any]:
        shard, place = self._places[index]
        return self._shards[int(shard)].views(int(place))

    def near_pairs(self, likeness: float) -> list[list[int]]:
        """Pairs that show one radiograph. The last of identical images stands for them all."""
        marks = self.fingerprints
        slot = digest(RECIPE, self.preprocessing.locate, likeness)
        path = own_folder() / f"{slot}-{digest(marks, self.negatives)}.pairs"
        if not path.exists():
            distinct = sorted({mark: index for index, mark in enumerate(marks) if mark}.values())
            negatives = [self.negatives[index] for index in distinct]
            found = near_pairs([*map(self.views, distinct)], negatives, likeness)
            write_json(path, [[distinct[a], distinct[b]] for a, b in found])
        clear(path)
        return list(read_json(path))

    def seen(self, indices: Sequence[int]) -> Seen:
        """What a model that learns from these images keeps of them."""
        return Seen.of((self.fingerprints[i] for i in indices), map(self.views, indices))

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        shard, place = self._places[index]
        return np.array(self._shards[shard].squares[place])
