"""The images that a model has learned from, in a form from which none can be rebuilt."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kneeoa.imaging.sketches import SKETCH

_FINGERPRINTS = "fingerprints.txt"
_PARTS = {"landmarks.bin": "landmarks", "grain.bin": "grain"}


@dataclass(frozen=True)
class Seen:
    """`fingerprints` know the same pixels again, and `sketches` know altered copies."""

    fingerprints: frozenset[str] = frozenset()
    sketches: frozenset[bytes] = frozenset()

    @classmethod
    def of(cls, fingerprints: Iterable[str], views: Iterable[NDArray[Any]]) -> Self:
        """What a model keeps of pictures with these fingerprints and views."""
        sketches = (row.tobytes() for own in views for row in own["sketch"])
        return cls(frozenset(fingerprints), frozenset(sketches))

    def __bool__(self) -> bool:
        return bool(self.fingerprints)

    def __or__(self, other: Seen) -> Seen:
        return Seen(self.fingerprints | other.fingerprints, self.sketches | other.sketches)

    def table(self) -> NDArray[Any]:
        """The sketches as `SKETCH` rows, in an order that says nothing of the data's."""
        return np.frombuffer(b"".join(sorted(self.sketches)), SKETCH)

    def files(self) -> dict[str, bytes]:
        """What `load` reads, by file name."""
        text, table = "".join(f"{x}\n" for x in sorted(self.fingerprints)), self.table()
        parts = {name: table[part].tobytes() for name, part in _PARTS.items() if len(table)}
        return {_FINGERPRINTS: text.encode(), **parts}

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Model folders of formats 1 and 2 have fingerprints alone."""
        fingerprints = frozenset((folder / _FINGERPRINTS).read_text().split())
        if not any((folder / name).exists() for name in _PARTS):
            return cls(fingerprints)
        parts = [np.fromfile(folder / name, np.uint8) for name in _PARTS]
        rows = np.hstack(
            [a.reshape(-1, SKETCH[p].itemsize) for a, p in zip(parts, _PARTS.values(), strict=True)]
        )
        return cls(fingerprints, frozenset(rows.view(f"V{SKETCH.itemsize}").ravel().tolist()))
