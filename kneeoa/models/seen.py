"""The images that a model has learned from, in a form from which none can be rebuilt."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

_FINGERPRINTS = "fingerprints.txt"


@dataclass(frozen=True)
class Seen:
    fingerprints: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.fingerprints)

    def __or__(self, other: Seen) -> Seen:
        return Seen(self.fingerprints | other.fingerprints)

    def files(self) -> dict[str, bytes]:
        """What `load` reads, by file name."""
        return {_FINGERPRINTS: "".join(f"{x}\n" for x in sorted(self.fingerprints)).encode()}

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(frozenset((folder / _FINGERPRINTS).read_text().split()))
