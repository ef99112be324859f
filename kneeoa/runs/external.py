"""External test sets: checked before the training, and scored as `kneeoa evaluate` scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from kneeoa.data.dataset import DataSet, broken_files
from kneeoa.data.entries import entries
from kneeoa.data.options import SourceOptions, SplitOptions
from kneeoa.data.records import Collection
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.inference.grader import Grader
from kneeoa.models.seen import Seen
from kneeoa.runs.overlap import require_unseen_test
from kneeoa.runs.scoring import Scoring, score_collection
from kneeoa.tasks import Task

PREFIX = "external/"


class ExternalSet:
    """A source without its training and validation splits. Making it reads no pixels."""

    def __init__(self, name: str, source: Any, task: Task, other_patients: bool):
        self.name, self._options = name, SourceOptions(other_patients=other_patients)
        with self._named():
            whole = read_source(source, self._options)
            whole.scale.require_answers(task, "the labels")
            listed = entries(source, self._options)
            self._ignored = {kind for _, own in listed for kind in own.ignore_tags}
            chosen = [record for record in whole.records if record.split in ("test", "")]
            if not chosen:
                raise UserError("It has splits, but no test split.")
        self.collection: Collection = replace(
            whole, records=[replace(record, split="test") for record in chosen]
        )

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"External test set {self.name}: {error}") from error

    def read(self, how: Preprocessing) -> DataSet:
        with self._named():
            splits = ["test"] * len(self.collection.records)
            dataset = DataSet(self.collection, how, SplitOptions(), settled=splits)
            if (broken := broken_files(dataset.records, dataset.pixels.problems)).items:
                raise UserError(broken.text(None))
        return dataset

    def require_unseen(self, dataset: DataSet, seen: Seen, run: Path) -> None:
        with self._named():
            require_unseen_test(dataset, seen, [run], self._options.other_patients)

    def score(self, model: Path, device: str) -> Scoring:
        with self._named():
            grader = Grader(model, device=device, ignore_tags=self._ignored)
            return score_collection(self.collection, grader, "test", self._options)
