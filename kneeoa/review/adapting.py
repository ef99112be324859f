"""Running `adapt` for the page, in the background."""

import threading
from typing import Any

from kneeoa.errors import UserError, one_line
from kneeoa.outputs import free_name
from kneeoa.review.answers import Answers
from kneeoa.review.library import Library


class Adapting:
    """Each adaptation starts from the first model, with all her labels, and gets a new folder."""

    def __init__(self, library: Library, answers: Answers):
        self._library, self._answers, self._first = library, answers, library.model
        self._busy = threading.Lock()
        self.state: dict[str, Any] = {}

    def _adapt(self) -> dict[str, Any]:
        from kneeoa.reports.scores import adaptation_table
        from kneeoa.runs.adapt import adapt

        library, labels = self._library, self._answers.path
        done = adapt(
            labels,
            free_name(labels.with_name(f"{labels.stem}-model")),
            self._first,
            device=library.device,
            grade_column=self._answers.column,
            ignore_tags=library.ignored,
            labels="kl",
        )
        library.use(done.model)
        lines = [done.report["verdict"], *done.report["notices"]]
        lines.append(f"The page now grades with this model, which is saved in {done.model}.")
        table, knees = adaptation_table(done.report), done.report["knees"]
        return {"table": table, "knees": knees, "lines": lines}

    def _work(self) -> None:
        try:
            with self._library.resting():
                self.state = self._adapt()
        except Exception as error:  # The page must learn of any end.
            self.state = {
                "lines": [str(error) if isinstance(error, UserError) else one_line(error)]
            }
        finally:
            self._busy.release()

    def start(self) -> None:
        from kneeoa.inference.adaptation import FEWEST_KNEES  # SciPy is slow to import.

        count = sum(answer.grade.isdigit() for answer in self._answers.given().values())
        if count < FEWEST_KNEES:
            raise UserError(
                f"Adapting needs {FEWEST_KNEES} grades, and 50 are better. You have given {count}."
            )
        if self._busy.acquire(blocking=False):
            self.state = {"running": True}
            threading.Thread(target=self._work, daemon=True).start()
