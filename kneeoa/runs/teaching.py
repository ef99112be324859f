"""Finding a run's teachers, and checking that they can teach it."""

from pathlib import Path

import numpy as np

from kneeoa.errors import UserError
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.models.bundle import WEIGHTS_FILE, Bundle, find_bundle, load_bundle
from kneeoa.storage import checksum
from kneeoa.tasks import Task


def load_teachers(names: list[str], task: Task, how: Preprocessing) -> list[Bundle]:
    """A teacher is shown the student's input, resized, so both must see the same rows."""
    teachers = [load_bundle(Path(name)) for name in names]
    for name, teacher in zip(names, teachers, strict=True):
        if teacher.graph:
            raise UserError(f"The teacher {name} is stored as a graph. Only timm's networks teach.")
        if teacher.task.classes != task.classes:
            raise UserError(f"The teacher {name} has task {teacher.task.name}, not {task.name}.")
        theirs = np.divide(teacher.preprocessing["rows"], teacher.preprocessing["size"])
        if not np.allclose(theirs, np.divide(how.rows, how.size), atol=0.03):
            raise UserError(
                f"The teacher {name} sees other rows of the knee. Give this run its data.band and "
                "data.framing."
            )
    return teachers


def identities(names: list[str]) -> dict[str, str]:
    """Each teacher with the checksum of its weights."""
    return {name: checksum(find_bundle(Path(name)) / WEIGHTS_FILE) for name in names}
