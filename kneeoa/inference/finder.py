"""From image files to framed knees, or to the reason why a file or a knee gets no grade."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kneeoa.errors import UserError
from kneeoa.imaging.boxes import Box, Knee
from kneeoa.imaging.files import is_image, walk
from kneeoa.imaging.films import Film
from kneeoa.imaging.handling import Change
from kneeoa.imaging.images import ImageError, read_image
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.imaging.tags import PLACES, TagKind, Tags, side_at, tags_of

Watcher = Callable[[Film], None]
_MISSED = "no knee: what this half of the picture shows was not recognised as a frontal knee"
_REPLACED = "prosthesis: this knee is replaced, and so has no grade"


@dataclass(frozen=True)
class Grade:
    """One knee's result. `status` is `ok`, or says why there is no prediction.

    The range, `expected` and `oa_probability` are in KL grades, whatever the task. They and
    `review` are None where the model cannot say.

    Attributes:
        place: `left` or `right` in an upright picture of two knees; otherwise empty.
        side: The patient's `L` or `R`, where the file's tags say so.
        box: Left, top, right and bottom of what was graded, in the file's own pixels.
        located: The locator's finding, in the pixels of `Grader.image`.
        oa_probability: That of KL2 or worse.
        doubt: The risk of a large error, as a multiple of that which asks for review.
        model: Each model's name and checksum.
    """

    path: Path
    status: str
    prediction: int | None = None
    name: str = ""
    probabilities: tuple[float, ...] = ()
    place: str = ""
    side: str = ""
    box: tuple[int, ...] = ()
    located: Knee | None = field(default=None, repr=False)
    range_low: int | None = None
    range_high: int | None = None
    expected: float | None = None
    oa_probability: float | None = None
    doubt: float | None = field(default=None, repr=False)
    model: str = ""

    @property
    def review(self) -> bool | None:
        """Whether a reader should look at this knee."""
        return None if self.doubt is None else self.doubt > 1

    @property
    def doubts(self) -> list[str]:
        """In words, a range that is wider than one grade, and the flag."""
        span = [f"range KL{self.range_low}-{self.range_high}"] * (self.range_low != self.range_high)
        return span + ["flagged for review"] * bool(self.review)

    @property
    def reason(self) -> str:
        """The kind of `status`, such as `no knee`, without its details."""
        return self.status.partition(":")[0]

    @property
    def skipped(self) -> bool:
        """Whether the file is a report, a dose page or the like, and so no failure."""
        return self.status.startswith("skipped")


# A knee that is yet to be graded, with its square for each model; or a refusal, with none.
Framed = tuple[Grade, list[NDArray[np.uint8]]]


def find_images(paths: Iterable[str | Path]) -> list[Path]:
    """The files named, and the images below the folders named."""
    found = []
    for path in (Path(path).expanduser() for path in paths):
        inside = [file for file in walk(path) if is_image(file)] if path.is_dir() else [path]
        if not inside:
            raise UserError(f"{path} holds no PNG, JPEG, TIFF, BMP or DICOM images.")
        found += inside
    return found


def _refusal(tags: Tags) -> str:
    if tags.document:
        return f"skipped: {tags.unusable}"
    return (
        f"{tags.unusable}: the DICOM tag {tags.evidence} says so; "
        "if it is wrong, use --ignore-tags view"
    )


def _by_place(found: Sequence[Knee | None], tags: Tags) -> dict[str, Knee | None]:
    """A lone knee in what seems a film of both leaves the other place empty."""
    lone = found[0] if len(found) == 1 else None
    if lone and lone.half and (tags.side == "B" or (lone.faced and not tags.side)):
        return dict.fromkeys(PLACES[2]) | {lone.half: lone}
    return dict(zip(PLACES[len(found)], found, strict=True))


@dataclass(frozen=True)
class Finder:
    """Frames knees in each of the `ways`, which are the models'. It needs no grading network."""

    ways: Sequence[Preprocessing]
    ignore_tags: Collection[TagKind] = ()
    precision: str = "fp32"

    def image(self, path: Path) -> NDArray[np.float32]:
        return read_image(path, "side" not in self.ignore_tags)

    def squares(self, image: NDArray[np.float32], grade: Grade) -> list[NDArray[np.uint8]]:
        """A model that does not locate gets the whole picture, if that has one knee."""
        return [
            how.fit(image, grade.located if grade.place or how.needs_locator(image) else None)[0]
            for how in self.ways
        ]

    def _framed(self, film: Film, tags: Tags, place: str, knee: Knee | None) -> Framed:
        image, side = film.image, side_at(place, tags)
        if place and not knee:
            return Grade(film.path, _MISSED, place=place, side=side), []
        box = film.layout.stored((knee.frame if knee else Box.of(image)).within(image))
        status = _REPLACED if knee and knee.replaced else "ok"
        grade = Grade(film.path, status, place=place, side=side, box=box, located=knee)
        return grade, self.squares(image, grade) if status == "ok" else []

    def knees(
        self, path: Path, watch: Watcher = lambda _: None, change: Change | None = None
    ) -> list[Framed]:
        """`watch` is called if the file can be read. `change` alters its picture first."""
        if (tags := tags_of(path, self.ignore_tags) or Tags()).unusable:
            return [(Grade(path, _refusal(tags)), [])]
        try:
            turn = "side" not in self.ignore_tags
            watch(film := Film(path, self.ways, turn, self.precision, change))
            if film.refusal:
                return [(Grade(path, film.refusal), [])]
            return [self._framed(film, tags, *at) for at in _by_place(film.knees, tags).items()]
        except ImageError as error:
            return [(Grade(path, str(error)), [])]
