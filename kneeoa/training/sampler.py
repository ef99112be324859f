"""Which training examples come in which order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Draw(NamedTuple):
    """An image, the place in the stream that seeds its augmentation, and whether it is a filler."""

    image: int
    position: int
    copy: bool


@dataclass
class ExampleStream:
    """Endless shuffled passes over the training images, a pure function of the seeds.

    An epoch is a stretch of the stream, so the examples that one skips lead the next.
    With `per_grade` or `balance`, a pass trims larger grades and fills smaller ones with copies;
    with a `subset_seed`, every pass holds the same subset.
    """

    images: Sequence[int]
    grades: Sequence[int]
    seed: int
    per_grade: int | None = None
    subset_seed: int | None = None
    balance: float = 0.0

    @cached_property
    def quotas(self) -> dict[int, int]:
        """A pass's examples of each grade: `per_grade`, or as its size to the 1 - `balance`."""
        grades, sizes = np.unique(self.grades, return_counts=True)
        weights = sizes ** (1 - self.balance)
        shares = zip(grades.tolist(), weights / weights.sum(), strict=True)
        return {grade: self.per_grade or round(share * len(self.images)) for grade, share in shares}

    @property
    def pass_size(self) -> int:
        return sum(self.quotas.values())

    def _pass(self, number: int) -> NDArray[np.int64]:
        """Rows of (image, is a copy)."""
        rng = np.random.default_rng([self.seed, number])
        images, grades = np.asarray(self.images), np.asarray(self.grades)
        copies = np.zeros_like(images)
        if self.per_grade or self.balance:
            chooser = rng if self.subset_seed is None else np.random.default_rng(self.subset_seed)
            wanted = [(chooser.permutation(images[grades == g]), n) for g, n in self.quotas.items()]
            images = np.concatenate([np.resize(pool, quota) for pool, quota in wanted])
            copies = np.concatenate([np.arange(quota) >= len(pool) for pool, quota in wanted])
        return rng.permutation(np.stack([images, copies], axis=1))

    def take(self, start: int, count: int) -> list[Draw]:
        first, offset = divmod(start, self.pass_size)
        passes = range(first, (start + count - 1) // self.pass_size + 1)
        rows = np.concatenate([self._pass(number) for number in passes])[offset : offset + count]
        return [Draw(image, start + i, bool(copy)) for i, (image, copy) in enumerate(rows.tolist())]


@dataclass
class EpochBatches:
    """This rank's full batches for the epoch that starts at `position` in the stream."""

    stream: ExampleStream
    batch_size: int
    passes: float = 1.0
    min_steps: int = 1
    rank: int = 0
    ranks: int = 1
    position: int = 0

    @property
    def planned(self) -> int:
        """N: the examples of an uncut epoch, on all ranks together."""
        step = self.batch_size * self.ranks
        return max(self.min_steps, round(self.passes * self.stream.pass_size / step)) * step

    def __len__(self) -> int:
        return self.planned // (self.batch_size * self.ranks)

    def __iter__(self) -> Iterator[list[Draw]]:
        own = self.stream.take(self.position, self.planned)[self.rank :: self.ranks]
        size = self.batch_size
        return iter([own[start : start + size] for start in range(0, len(own), size)])
