"""The macro and micro stopping rules (Eq. 5-6 of the paper), as plain code."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Literal

Verdict = Literal["warm-up", "gaining", "rebound", "stalled", "plateau"]
Window = int | Literal["relative"] | None
# A score that has gained less has not left chance. It gets so many epochs to do so.
_LEAST_GAIN, _SLOW_START = 0.03, 10


@dataclass
class Patience:
    """Follows a series in which lower is better. Negative means that training still gains.

    Eq. 5 divides by the length of the series, so any steady gain shrinks towards zero in time.
    With a `window`, only that many earlier ε count and the divisor stays 2: the value is then
    the recent change per step.
    """

    series: list[float] = field(default_factory=list)
    window: int | None = None

    @property
    def changes(self) -> list[float]:
        """Eq. 6: ε = t_i - t_(i-1)."""
        return [after - before for before, after in pairwise(self.series)]

    @property
    def value(self) -> float | None:
        """Eq. 5: (mean of the earlier ε + this ε) / (i + 1). None until there is an ε."""
        if len(self.series) < 2:
            return None
        *earlier, latest = self.changes
        earlier, divisor = (
            (earlier[-self.window :], 2) if self.window else (earlier, len(self.series))
        )
        return ((fmean(earlier) if earlier else 0.0) + latest) / divisor

    def observe(self, measure: float) -> float | None:
        self.series.append(measure)
        return self.value


@dataclass
class Macro:
    """Decides after each epoch whether training has reached a plateau.

    Args:
        warmup: The epoch, counted from 1, whose score starts the series.
        tolerance: An epoch stalls when Patience >= -tolerance.
        confirm: Stalls that make a plateau. Only a clear gain to a new best clears the count,
            so the recovery from one bad epoch does not pass for progress.
        window: How many earlier changes Patience averages; None is Eq. 5 as written. With
            `relative`, Patience is the latest change over the size of the mean change, and one
            of 1 or more needs no confirming.
        chance: The score of an untrained network, from which `relative` counts.
    """

    warmup: int = 1
    tolerance: float = 0.005
    confirm: int = 2
    window: Window = 8
    chance: float | None = None
    scores: list[float] = field(default_factory=list, init=False)
    stalls: int = field(default=0, init=False)
    has_learned: bool = field(default=False, init=False)

    @property
    def patience(self) -> float | None:
        series = self.scores[self.warmup - 1 :]
        if self.window != "relative":
            return Patience(series, self.window).value
        whole = self.scores if self.chance is None else [self.chance, *self.scores]
        gain = whole[0] - min(whole) if whole else 0
        at_chance = gain < _LEAST_GAIN and not self.has_learned
        if len(series) < 2 or (at_chance and len(self.scores) < _SLOW_START):
            return None
        return (series[-1] - series[-2]) * (len(whole) - 1) / max(gain, _LEAST_GAIN)

    @property
    def set_back(self) -> bool:
        """Whether the last epoch lost more than the mean one gained, which is Eq. 5's own limit."""
        if self.window != "relative" or len(self.scores) < 3:
            return False
        return (self.patience or 0) >= 1 and self.scores[-1] - self.scores[-2] >= _LEAST_GAIN

    def observe(self, score: float, calibrated: float = math.inf) -> Verdict:
        """Takes an epoch's validation score, lower being better.

        On few images a network can be too sure of itself before its loss has left chance. Its
        `calibrated` loss then shows that it has learned.
        """
        self.has_learned |= self.chance is not None and self.chance - calibrated >= _LEAST_GAIN
        best = min(self.scores, default=math.inf)
        self.scores.append(score)
        if self.patience is None:
            return "warm-up"
        if self.patience >= -self.tolerance:
            self.stalls += 1
            return "plateau" if self.stalls >= self.confirm or self.set_back else "stalled"
        if score >= best:
            return "rebound"
        self.stalls = 0
        return "gaining"


@dataclass
class Micro:
    """Decides within an epoch whether the rest of it is worth training.

    Args:
        interval: Batches between looks.
        min_share: The share of an epoch that always trains.
        evidence: Standard errors by which Patience must pass zero. Without this margin, batch
            noise ends nearly every epoch at once.
    """

    interval: int = 10
    min_share: float = 0.3
    evidence: float = 2.0
    patience: Patience = field(default_factory=Patience, init=False)
    _variances: list[float] = field(default_factory=list, init=False)

    def start_epoch(self) -> None:
        self.patience, self._variances = Patience(), []

    @property
    def margin(self) -> float:
        """`evidence` times the standard error of Eq. 5."""
        *earlier, latest = self._variances
        variance = latest + (sum(earlier) / len(earlier) ** 2 if earlier else 0.0)
        return self.evidence * math.sqrt(variance) / len(self.patience.series)

    def observe(self, loss: float, error: float, share: float) -> bool:
        """Whether to end the epoch, given the watched loss, the standard error of its change since
        the last look, and the share of the epoch that is done.
        """
        patience = self.patience.observe(loss)
        if patience is None:
            return False
        self._variances.append(error**2)
        return share >= self.min_share and patience >= self.margin
