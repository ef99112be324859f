"""From a file to its knees, for training, scoring and grading alike."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from kneeoa.imaging.boxes import Box, Knee
from kneeoa.imaging.handling import Change
from kneeoa.imaging.images import read_with_layout
from kneeoa.imaging.locator import NoKnee, NotUpright, shipped_locator
from kneeoa.imaging.preprocessing import FRAME, Preprocessing
from kneeoa.imaging.sketches import views

_MISTURNED = (
    "no upright knee: not once it is turned as its DICOM orientation tag says; "
    "if that is wrong, use --ignore-tags side"
)


class Film:
    """A decoded picture. The locator looks at it once at most, and only when needed.

    Attributes:
        knees: What is to be graded, from the picture's left. None is the picture as it is, where
            none of the `ways` asks for the locator.
        refusal: Why there are no `knees`.

    Raises:
        ImageError: The file cannot be read.
    """

    def __init__(
        self,
        path: Path,
        ways: Iterable[Preprocessing],
        turn: bool = True,
        precision: str = "fp32",
        change: Change | None = None,
    ):
        self.image, self.layout = read_with_layout(path, turn)
        self.image = change(self.image) if change else self.image
        self.path, self._precision = path, precision
        self._located = any(how.needs_locator(self.image) for how in ways)
        knees, self.refusal = self._search if self._located else ([None], "")
        self.knees: Sequence[Knee | None] = knees

    @cached_property
    def _search(self) -> tuple[Sequence[Knee], str]:
        try:
            return shipped_locator(self._precision).find(self.image), ""
        except NoKnee as error:
            mistagged = isinstance(error, NotUpright) and self.layout.turns
            return [], _MISTURNED if mistagged else str(error)

    def views(self) -> NDArray[Any]:
        """What copies are known by. However it is framed, a large picture may hold a small one."""
        is_crop = max(self.image.shape) <= FRAME and Box.of(self.image).is_square
        return views(self.image, self._search[0] if self._located or not is_crop else [])
