"""The learning rate of a run whose length is not known in advance."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass
class Schedule:
    """A warm-up, then a constant rate until a cool-down is called; or a cosine to the cap."""

    kind: Literal["constant", "cosine"]
    warmup_steps: int
    cooldown: float
    max_epochs: int
    cooling_from: int | None = None

    def cooldown_after(self, epochs: int) -> int:
        """How many epochs a cool-down lasts that starts after `epochs`."""
        if not self.cooldown or self.kind == "cosine":
            return 0
        return min(max(1, math.floor(self.cooldown * epochs + 0.5)), self.max_epochs - epochs)

    def must_cool(self, epochs: int) -> bool:
        """Whether a later start would cut the cool-down short at the cap."""
        return self.kind == "constant" and epochs * (1 + self.cooldown) + 0.5 > self.max_epochs

    @property
    def last_epoch(self) -> int:
        start = self.cooling_from
        return self.max_epochs if start is None else start + self.cooldown_after(start)

    def factor(self, step: int, epochs: float) -> float:
        """The share of the full rate for optimiser step `step`, with `epochs` done."""
        warm = min(1.0, (step + 1) / max(self.warmup_steps, 1))
        if self.kind == "cosine":
            return warm * (1 + math.cos(math.pi * epochs / self.max_epochs)) / 2
        if self.cooling_from is None:
            return warm
        return warm * (self.last_epoch - epochs) / (self.last_epoch - self.cooling_from)
