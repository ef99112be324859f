"""`trainer.max_time`: by when a run must have trained, so that it is scored within the limit."""

import os
import time
from datetime import timedelta

from kneeoa.errors import UserError
from kneeoa.runs.settings import Settings

# Tells the ranks that a run starts when its time began.
STARTED = "KNEEOA_STARTED"
# Seconds for Python's own start and end, the model folder and the report.
_FIXED = 15
# Seconds to read, frame and grade one image of an external test set.
_EXTERNAL = 0.15


def _seconds(given: object) -> float:
    try:
        if isinstance(given, dict):
            return timedelta(**given).total_seconds()
        days, hours, minutes, seconds = map(int, str(given).split(":"))
    except TypeError, ValueError:
        raise UserError(
            f"trainer.max_time={given} needs days, hours, minutes and seconds: 00:02:30:00."
        ) from None
    return timedelta(days, hours=hours, minutes=minutes, seconds=seconds).total_seconds()


class TimeLimit:
    """Counts from its making, so each `resume=` and each job of a sweep has the whole limit."""

    def __init__(self, settings: Settings):
        self.started = float(os.environ.get(STARTED, time.time()))
        self._given, self._settings = settings.trainer.max_time, settings
        self.end = self.started + _seconds(self._given) - _FIXED if self._given else 0.0
        self.images = 0
        self._require_time()

    def _require_time(self) -> None:
        if self.end and self.end <= time.time():
            raise UserError(
                f"trainer.max_time={self._given} leaves no time to train, beside reading the data "
                "and scoring the model. Give a longer one."
            )

    def reserve(self, val: int, test: int, external: int, storing: float) -> None:
        """Sets time aside for these numbers of images, and for `storing` the network."""
        views = 2 if self._settings.model.mirror else 1
        self.images = val + views * (val + test + external)
        self.end = self.end and self.end - external * _EXTERNAL - storing
        self._require_time()
