"""Finding a run's teachers, and checking that they can teach it."""

from pathlib import Path

import numpy as np

from kneeoa.errors import UserError
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.models.bundle import WEIGHTS_FILE, Bundle, find_bundle
from kneeoa.storage import checksum
from kneeoa.tasks import Task


def require_teachable(teachers: dict[str, Bundle], task: Task, how: Preprocessing) -> None:
    """A teacher is shown the student's input, resized, so both must see the same rows."""
    for name, teacher in teachers.items():
        if teacher.graph:
            raise UserError(f"The teacher {name} is stored as a graph. Only timm's networks teach.")
        if teacher.reader:
            raise UserError(f"The teacher {name} is adapted. Name the model that it came from.")
        if teacher.task.classes != task.classes:
            raise UserError(f"The teacher {name} has task {teacher.task.name}, not {task.name}.")
        theirs = np.divide(teacher.preprocessing["rows"], teacher.preprocessing["size"])
        if not np.allclose(theirs, np.divide(how.rows, how.size), atol=0.03):
            raise UserError(
                f"The teacher {name} sees other rows of the knee. Give this run its data.band and "
                "data.framing."
            )
        if teacher.preprocessing.get("sides") and not how.sides:
            raise UserError(f"The teacher {name} knows knees of one side. Set data.one_side=true.")


def identities(names: list[str]) -> dict[str, str]:
    """Each teacher with the checksum of its weights."""
    return {name: checksum(find_bundle(Path(name)) / WEIGHTS_FILE) for name in names}
