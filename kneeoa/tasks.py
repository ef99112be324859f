"""Tasks: how the five Kellgren-Lawrence grades map to classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from kneeoa.errors import UserError
from kneeoa.storage import CONF

GRADES = range(5)
OA_GRADE = 2  # From here on, a knee counts as having osteoarthritis.


@dataclass(frozen=True)
class Task:
    """A name, and for each class the grades that it holds."""

    name: str
    classes: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        grades = [grade for grades in self.classes for grade in grades]
        if grades != list(GRADES) or len(self.classes) < 2 or not all(self.classes):
            raise UserError(
                f"The classes of task {self.name} must hold the grades 0 to 4 once each and in "
                "order, in two or more classes, such as [[0, 1, 2], [3], [4]]."
            )

    @classmethod
    def from_dict(cls, content: Any) -> Task:
        try:
            return cls(str(content["name"]), tuple(map(tuple, content["classes"])))
        except (KeyError, TypeError) as error:
            raise UserError("A task needs a `name` and `classes`, a list of lists.") from error

    @property
    def names(self) -> list[str]:
        """Class names that state their grades, such as `KL0-2`."""
        return [f"KL{c[0]}" if len(c) == 1 else f"KL{c[0]}-{c[-1]}" for c in self.classes]

    def label(self, grade: int) -> int:
        """The index of the class that holds `grade`."""
        return next(index for index, grades in enumerate(self.classes) if grade in grades)

    def require_answers(self, other: Task, what: str) -> None:
        """Refuses a task that splits one of this task's classes."""
        if any(other.label(c[0]) != other.label(c[-1]) for c in self.classes):
            raise UserError(
                f"Task {other.name} ({', '.join(other.names)}) needs finer classes than {what} "
                f"({', '.join(self.names)}). Use task {self.name} or a coarser one."
            )

    def coarsen(self, probabilities: NDArray[np.float64], other: Task) -> NDArray[np.float64]:
        """Sums probabilities (images, classes) into the classes of a coarser task."""
        self.require_answers(other, "the model's")
        merging = np.eye(len(other.classes))[[other.label(c[0]) for c in self.classes]]
        return np.asarray(probabilities @ merging)


def load_task(name: str) -> Task:
    """A built-in task by name, or a task's YAML file by path."""
    built_in = {path.stem: path for path in sorted((CONF / "task").glob("*.yaml"))}
    path = built_in.get(name, Path(name))
    if not path.is_file():
        raise UserError(f"There is no task {name}. Use {', '.join(built_in)} or a YAML file.")
    try:
        return Task.from_dict(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not a task's YAML file: {error}") from error


def as_task(task: Task | str) -> Task:
    return task if isinstance(task, Task) else load_task(task)
