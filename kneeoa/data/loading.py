"""From a collection to a data set that a task can be trained on."""

from collections.abc import Iterable

from kneeoa.data.dataset import DataSet
from kneeoa.data.patients import count_patients, separation
from kneeoa.data.records import SPLITS, Collection, Record
from kneeoa.errors import UserError
from kneeoa.imaging.preprocessing import FRAME
from kneeoa.tasks import Task
from kneeoa.terminal import log

_PHANTOM_SIZE = 64


def usual_size(collection: Collection) -> int:
    return _PHANTOM_SIZE if collection.synthetic else FRAME


def _require_classes(records: Iterable[Record], task: Task, where: str) -> None:
    found = {task.label(record.grade) for record in records}
    if missing := [name for index, name in enumerate(task.names) if index not in found]:
        raise UserError(
            f"{where} has no image of {', '.join(missing)}, which task {task.name} needs. "
            "Add some, or choose a coarser task such as task=2class or task=oa."
        )


def require_labels(collection: Collection, task: Task) -> None:
    """What can be refused before any image is decoded."""
    collection.scale.require_answers(task, "the labels")
    _require_classes(collection.records, task, str(collection.source))


def require_trainable(dataset: DataSet, task: Task, ranks: int = 1) -> None:
    """Refuses data that is unfit to train on, and otherwise logs its sizes."""
    dataset.require_fit()
    members = {split: [dataset.records[i] for i in dataset.gradable(split)] for split in SPLITS}
    _require_classes(members["train"], task, "The training split")
    classes = {task.label(record.grade) for record in members["val"]}
    if len(classes) < 2 or len(members["val"]) < ranks:
        raise UserError(
            f"The validation split has {len(members['val'])} images of {len(classes)} classes, too "
            "few to stop by. Add images of more patients, or split afresh with data.splits=new."
        )
    sizes = [
        f"{split} {len(own)}" + f" ({count_patients(own)} patients)" * all(r.patient for r in own)
        for split, own in members.items()
        if own
    ]
    state = separation(dataset.collection.records)
    log.info(f"Images: {', '.join(sizes)}. Patient separation is {state}.")
    if missed := len(dataset.records) - sum(map(len, members.values())):
        log.info(
            f"No knee was found in {missed} more, which `kneeoa audit` lists. They are not trained "
            "on, and count as wrong in accuracy."
        )
