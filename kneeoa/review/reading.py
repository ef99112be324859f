"""One reader at work: what she may see, which knee comes next, and how she and the model agree."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from kneeoa.inference.finder import Grade
from kneeoa.inference.predict import grade_row
from kneeoa.review.answers import Answer, Answers, Key, Shown, key_of
from kneeoa.review.library import Library
from kneeoa.spreadsheet import csv_lines

PAGE = 100


class View(BaseModel):
    """The page's choices. A blinded reader cannot choose knees by what the model says of them."""

    blind: bool = True
    show: Literal["all", "to do", "answered", "flagged", "disagreeing", "refused"] = "all"
    order: Literal["random", "doubt", "grade", "name"] = "random"
    text: str = ""
    page: NonNegativeInt = 0


class Entry(NamedTuple):
    """A knee, or with no status a film that is not yet searched."""

    film: int
    number: int
    knee: Grade

    @property
    def id(self) -> str:
        return f"{self.film}/{self.number}"


def _name(path: Path) -> str:
    """Without its folder, which may be named after a grade."""
    return path.name.encode(errors="replace").decode()


class Reading:
    def __init__(self, library: Library, answers: Answers, shown: Shown):
        self.library, self.answers, self._shown = library, answers, shown

    def entry(self, film: int, index: int) -> Entry:
        return Entry(film, index, self.library.found(film)[index])

    def _is_graded(self, entry: Entry) -> bool:
        return entry.film in self.library.graded and entry.knee.prediction is not None

    def _differs(self, knee: Grade, answer: Answer | None) -> bool:
        label = self.library.grader.task.label
        return bool(
            answer and answer.grade.isdigit() and label(int(answer.grade)) != knee.prediction
        )

    def _filter(self, view: View, given: dict[Key, Answer]) -> Callable[[Entry], bool]:
        def wanted(entry: Entry) -> bool:
            knee, answer = entry.knee, given.get(key_of(entry.knee))
            if knee.skipped or view.text.casefold() not in knee.path.name.casefold():
                return False
            known = self._is_graded(entry) and bool(answer or not view.blind)
            match view.show:
                case "to do":
                    return not answer and knee.status in ("", "ok")
                case "answered":
                    return bool(answer)
                case "flagged":
                    return known and bool(knee.review)
                case "disagreeing":
                    return known and self._differs(knee, answer)
                case "refused":
                    return knee.status not in ("", "ok")
            return True

        return wanted

    def _entries(self, view: View) -> list[Entry]:
        entries = [
            Entry(film, index, knee)
            for film, knees in enumerate(self.library.knees)
            for index, knee in enumerate(knees)
        ]
        if view.order == "name":
            entries.sort(key=lambda entry: entry.knee.path.name.casefold())
        elif view.order == "doubt" and not view.blind:
            entries.sort(key=lambda e: -(e.knee.doubt or 1 - max(e.knee.probabilities or [2])))
        elif view.order == "grade" and not view.blind:
            entries.sort(key=lambda e: 1 if e.knee.prediction is None else -e.knee.prediction)
        return entries

    def _described(self, entry: Entry, answer: Answer | None, blind: bool) -> dict[str, Any]:
        knee, model = entry.knee, None
        if self._is_graded(entry) and (answer or not blind):
            self._shown.add([knee])
            names = ("name", "prediction", "probabilities", "range_low", "range_high", "review")
            model = {name: getattr(knee, name) for name in names}
            model["classes"] = self.library.grader.task.names
        return {
            "id": entry.id,
            "name": _name(knee.path),
            "place": knee.place,
            "side": knee.side,
            "status": knee.status,
            "answer": answer.grade if answer else "",
            "model": model,
            "shown": bool(knee.status) and knee in self._shown,
        }

    def listing(self, view: View) -> dict[str, Any]:
        given = self.answers.given()
        entries = [*filter(self._filter(view, given), self._entries(view))]
        page = entries[view.page * PAGE :][:PAGE]
        knees = [
            self._described(entry, given.get(key_of(entry.knee)), view.blind) for entry in page
        ]
        return {"knees": knees, "count": len(entries), "pages": -(-len(entries) // PAGE)}

    def upcoming(self, view: View, after: str, count: int) -> list[str]:
        """The next gradable knees without an answer, in the list's order and round its end."""
        given, entries = self.answers.given(), self._entries(view)
        wanted = self._filter(view, given)
        start = next((n for n, e in enumerate(entries, 1) if e.id == after), 0)

        def searched(entry: Entry) -> Iterator[Entry]:
            if entry.knee.status:
                yield entry
            elif wanted(entry):
                yield from (
                    Entry(entry.film, *own) for own in enumerate(self.library.found(entry.film))
                )

        ahead = chain.from_iterable(map(searched, entries[start:] + entries[:start]))
        open_ = (e for e in ahead if e.knee.status == "ok" and key_of(e.knee) not in given)
        return [e.id for e in islice(filter(wanted, open_), count)]

    def knee(self, film: int, index: int, blind: bool, wait: bool) -> dict[str, Any]:
        """With `wait`, the model's grade is there if she may see it."""
        answer = self.answers.given().get(key_of(self.entry(film, index).knee))
        if wait and (answer or not blind):
            self.library.grades(film)
        return self._described(self.entry(film, index), answer, blind)

    def answer(self, film: int, index: int, grade: str, was: str) -> None:
        knee = self.entry(film, index).knee
        self.answers.give(knee, grade, was, knee in self._shown)
        self.library.vet(knee.path)

    def agreement(self) -> dict[str, Any]:
        """Over her blinded grades of knees that the model has not learned from."""
        library, given = self.library, self.answers.given()
        found: dict[str, Any] = {"answered": len(given), "pairs": 0, "swayed": 0, "learned": 0}
        if not library.is_ready:
            return found
        task, learned, pairs = library.grader.task, library.learned, []
        for (path, place), answer in given.items():
            if (film := library.numbers.get(path, -1)) not in learned:
                continue
            for knee in library.knees[film]:
                if knee.place != place or not (knee.probabilities and answer.grade.isdigit()):
                    continue
                if learned[film]:
                    found["learned"] += 1
                elif answer.saw_model:
                    found["swayed"] += 1
                else:
                    pairs.append((task.label(int(answer.grade)), knee.probabilities))
        if pairs:
            from kneeoa.evaluation.intervals import weighted_metrics  # SciPy is slow to import.

            labels, probabilities = (np.array(part) for part in zip(*pairs, strict=True))
            scores = weighted_metrics(np.ones((1, len(pairs))), labels, probabilities)
            found |= {
                k: float(scores[k][0]) for k in ("accuracy", "qwk") if np.isfinite(scores[k][0])
            }
            near = np.abs(probabilities.argmax(axis=1) - labels) <= 1
            found |= {"pairs": len(pairs), "within_one": float(near.mean())}
        return found

    def grades_file(self) -> bytes:
        """As `predict` writes it, with the paths of the labels. She has then seen every grade."""
        grader, films = self.library.grader, self.library.films
        order = sorted(range(len(films)), key=films.__getitem__)
        grades = [k for film in order for k in self.library.grades(film) if not k.skipped]
        self._shown.add(grades)
        classes, named = len(grader.task.classes), self.answers.path_cell
        rows = (grade_row(grade, classes) | {"path": named(grade.path)} for grade in grades)
        return b"".join(csv_lines(rows, grader.synthetic))
