"""Finding a picture among many sketches, in a time that does not grow with their number."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kneeoa.imaging.sketches import SAME_GRAIN, agreement

_TABLES, _MOST_UNLIKE, _LEAST_VOTES, _SHORTLIST = 24, 12, 2, 3
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class SketchIndex:
    """Hash tables of the sketches' landmarks, each keyed by some of a landmark's bits."""

    def __init__(self, sketches: NDArray[Any]):
        self._sketches = sketches
        bits = sketches["landmarks"]["bits"]
        self._each = bits.shape[1]
        self._bits = np.stack([bits, bits.byteswap()], axis=1).ravel()  # As is, and mirrored.
        real, rng = np.flatnonzero(self._bits), np.random.default_rng(0)
        # A slot holds one landmark, so keys grow longer to keep more landmarks apart.
        self._slot_bits = max(len(real).bit_length() + 1, 12)
        used = rng.permuted(np.tile(np.arange(64) < self._slot_bits + 6, (_TABLES, 1)), axis=1)
        self._masks = np.packbits(used, axis=1).view("<u8")
        self._tables = np.zeros((_TABLES, 1 << self._slot_bits), np.int32)
        self._starts = np.arange(_TABLES)[:, None] << self._slot_bits
        for table, mask in zip(self._tables, self._masks, strict=True):
            order = rng.permutation(real)  # Each table lets another landmark win a shared slot.
            table[self._slots(self._bits[order], mask)] = order

    def _slots(self, bits: NDArray[Any], masks: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray((bits & masks) * _SCRAMBLE >> 64 - self._slot_bits).view(np.int64)

    def shortlist(self, view: Any, skip: Container[int] = ()) -> Iterator[tuple[int, float]]:
        """The few sketches that share most landmarks with `view`, each with its `agreement`."""
        if not len(self._bits):
            return
        bits = view["landmarks"]["bits"]
        bits = bits[bits > 0]
        met = self._tables.take(self._slots(bits, self._masks) + self._starts)
        shared = np.unique(met[np.bitwise_count(self._bits[met] ^ bits) <= _MOST_UNLIKE])
        ways, votes = np.unique(shared // self._each, return_counts=True)
        ranked = ways[np.argsort(-votes, kind="stable")][: (votes >= _LEAST_VOTES).sum()]
        for way in [way for way in ranked.tolist() if way // 2 not in skip][:_SHORTLIST]:
            yield way // 2, agreement(self._sketches[way // 2], view, mirrored=way % 2)

    def originals(self, view: Any, skip: Container[int] = ()) -> Iterator[int]:
        """Sketches of the radiograph that `view` shows."""
        return (index for index, score in self.shortlist(view, skip) if score > SAME_GRAIN)
