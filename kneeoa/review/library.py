"""The films under review. Each is searched on demand, and graded in the background."""

import hashlib
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kneeoa.errors import one_line
from kneeoa.imaging.films import Film
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.imaging.tags import TagKind
from kneeoa.inference.finder import Finder, Framed, Grade
from kneeoa.inference.grader import Grader
from kneeoa.models.bundle import load_bundle
from kneeoa.review.answers import can_be_listed
from kneeoa.review.pictures import Picture, pictures_of
from kneeoa.terminal import log

_KEPT_OPEN = 24
# The background waits so many seconds after the page has asked for a film.
_QUIET = 0.25
_UNLISTABLE = "unreadable: a label table cannot hold this file's name; rename it"


@dataclass
class Opened:
    """`pictures` are the whole film's, and then each knee's. An unreadable film has none."""

    knees: list[Framed]
    pictures: list[Picture]


def _shuffled(films: Iterable[Path]) -> list[Path]:
    """The same order for every reader and every start, into which new films fall at random."""
    return sorted(films, key=lambda path: hashlib.sha256(os.fsencode(path)).digest())


class Library:
    """A film is known by its place in `films`, which only grows.

    Attributes:
        knees: By film, its knees. Until it is searched, that is one without a status.
        learned: For the films that were `vet`ted, whether the model has learned from them.
    """

    def __init__(self, films: Iterable[Path], model: Path, device: str, ignored: list[TagKind]):
        bundle = load_bundle(model)
        self.films = _shuffled(dict.fromkeys(films))
        self.numbers = {path: number for number, path in enumerate(self.films)}
        self.knees = [[Grade(path, "")] for path in self.films]
        self._to_vet: list[int] = []
        self.device, self.ignored, self.failure = device, ignored, ""
        self._finder = Finder([Preprocessing(**bundle.preprocessing)], ignored)
        self._open: OrderedDict[int, Future[Opened]] = OrderedDict()
        self._lock, self._closed, self._asked = (
            threading.Lock(),
            threading.Event(),
            time.monotonic(),
        )
        self._waiting: list[None] = []
        self._loader = ThreadPoolExecutor(1)
        self._background: threading.Thread | None = None
        self.use(model)

    def use(self, model: Path) -> None:
        """Grades with this model from now on. It must frame knees as the first one does."""
        self.model, self.graded, self.learned = model, set[int](), dict[int, bool]()
        self._grader = self._loader.submit(
            Grader, model, device=self.device, ignore_tags=self.ignored
        )

    @property
    def grader(self) -> Grader:
        return self._grader.result()

    @property
    def is_ready(self) -> bool:
        return self._grader.done() and not self._grader.exception()

    def holding(self, file: Path) -> int | None:
        """The film that has this file's content."""
        size = file.stat().st_size
        for number, path in enumerate(self.films):
            with suppress(OSError):
                if path.stat().st_size == size and path.read_bytes() == file.read_bytes():
                    return number
        return None

    def add(self, path: Path) -> int:
        with self._lock:
            if path not in self.numbers:
                self.numbers[path] = len(self.films)
                self.knees.append([Grade(path, "")])
                self.films.append(path)
            return self.numbers[path]

    def _find(self, number: int) -> tuple[list[Framed], Film | None]:
        path, read = self.films[number], list[Film]()
        if path.exists() and not can_be_listed(path):
            knees: list[Framed] = [(Grade(path, _UNLISTABLE), [])]
        else:
            knees = self._finder.knees(path, read.append)
        with self._lock:
            if not self.knees[number][0].status:
                self.knees[number] = [knee for knee, _ in knees]
        return knees, next(iter(read), None)

    @contextmanager
    def resting(self) -> Iterator[None]:
        """Holds the background back, so that the reader's own request gets the cores."""
        self._waiting.append(None)
        try:
            yield
        finally:
            self._asked = time.monotonic()
            self._waiting.pop()

    def opened(self, number: int) -> Opened:
        """Requests for one film share one decoding."""
        with self._lock:
            own = Future[Opened]()
            found = self._open.setdefault(number, own)
            self._open.move_to_end(number)
            if len(self._open) > _KEPT_OPEN:
                self._open.popitem(last=False)
        if found is own:
            try:
                with self.resting():
                    knees, film = self._find(number)
                    own.set_result(Opened(knees, pictures_of(film, knees) if film else []))
            except Exception as error:  # Those who wait get it too.
                own.set_exception(error)
        return found.result()

    def found(self, number: int) -> list[Grade]:
        if not self.knees[number][0].status:
            self.opened(number)
        return self.knees[number]

    def grades(self, number: int) -> list[Grade]:
        graded, grader = self.graded, self.grader
        if number not in graded:
            opened = self._open.get(number)
            grades = grader.answer(opened.result().knees if opened else self._find(number)[0])
            if graded is self.graded:  # The model is still the same.
                self.knees[number] = grades
                graded.add(number)
        return self.knees[number]

    def vet(self, film: Path) -> None:
        """The background grades this film next, and sees if the model has learned from it."""
        if film in self.numbers:
            self._to_vet.append(self.numbers[film])

    def _work_through(self) -> None:
        """Goes on until the model changes."""
        from kneeoa.runs.overlap import Memory  # It is slow to import.

        graded, learned, vetted, passed = self.graded, self.learned, 0, 0
        memory = cache(lambda: Memory(self.grader.models[0].bundle.seen))
        while graded is self.graded and not self._closed.is_set():
            quiet = not self._waiting and time.monotonic() > self._asked + _QUIET
            if quiet and vetted < len(self._to_vet):
                self.grades(number := self._to_vet[vetted])
                film, vetted = self._find(number)[1], vetted + 1
                learned[number] = bool(film and memory().knows_film(film))
            elif quiet and passed < len(self.films):
                self.grades(passed)
                passed += 1
            else:
                self._closed.wait(0.05)

    def start(self) -> None:
        """Grades every film in the background."""

        def work() -> None:
            try:
                while not self._closed.wait(1):  # The first knee comes first.
                    self._work_through()
            except Exception as error:  # The reader can still give her own grades.
                self.failure = f"The model has stopped grading: {one_line(error)}"
                log.error(self.failure)

        self._background = threading.Thread(target=work, daemon=True)
        self._background.start()

    def close(self) -> None:
        self._closed.set()
        self._loader.shutdown()
        if self._background:
            self._background.join()
