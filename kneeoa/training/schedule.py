"""The learning rate of a run whose length is not known in advance."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass
class Schedule:
    """A warm-up, then a constant rate until a cool-down is called; or a cosine to the cap.

    A time limit lowers the `ceiling`, the highest share of the full rate.
    """

    kind: Literal["constant", "cosine"]
    warmup_steps: int
    cooldown: float = 0.0
    max_epochs: int = 1
    cooling_from: int | None = None
    ceiling: float = 1.0

    def _cooldown_after(self, epochs: int) -> int:
        """How many epochs a cool-down lasts that starts after `epochs`."""
        if not self.cooldown or self.kind == "cosine":
            return 0
        return max(1, math.floor(self.cooldown * epochs + 0.5))

    def must_end(self, epochs: int) -> bool:
        """Whether a cool-down that starts now reaches the cap."""
        return epochs + self._cooldown_after(epochs) >= self.max_epochs

    @property
    def last_epoch(self) -> int:
        start = self.max_epochs if self.cooling_from is None else self.cooling_from
        return min(start + self._cooldown_after(start), self.max_epochs)

    def planned(self, epochs: float) -> float:
        """The share of the full rate with `epochs` done, but for warm-up and ceiling."""
        if self.kind == "cosine":
            return (1 + math.cos(math.pi * epochs / self.max_epochs)) / 2
        if self.cooling_from is None:
            return 1.0
        return (self.last_epoch - epochs) / (self.last_epoch - self.cooling_from)

    def is_hurried(self, epochs: float) -> bool:
        """Whether the ceiling holds the rate below the one planned for `epochs`."""
        return self.ceiling < self.planned(epochs)

    def factor(self, step: int, epochs: float) -> float:
        """The share of the full rate for optimiser step `step`, with `epochs` done."""
        warm = min(1.0, (step + 1) / max(self.warmup_steps, 1))
        return warm * min(self.planned(epochs), self.ceiling)
