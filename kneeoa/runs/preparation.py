"""From settings to checked data and a network. Each step resolves its `auto` settings in place."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from kneeoa.data import kaggle
from kneeoa.data.dataset import DataSet
from kneeoa.data.exclusions import is_list
from kneeoa.data.framing import FRAMINGS, band_rows, detect_framing, framed
from kneeoa.data.patients import count_patients, separation
from kneeoa.data.phantoms import phantom_folder
from kneeoa.data.records import SPLITS, Collection, Record
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from kneeoa.imaging.preprocessing import FRAME, Preprocessing
from kneeoa.models.architecture import Architecture, Transformer
from kneeoa.parallel import usable_cores
from kneeoa.runs import ranks
from kneeoa.runs.settings import Settings
from kneeoa.tasks import Task
from kneeoa.terminal import log

if TYPE_CHECKING:
    from kneeoa.models.network import Network

_PHANTOM_SIZE = 64


def _require_classes(records: Iterable[Record], task: Task, where: str) -> None:
    found = {task.label(record.grade) for record in records}
    if missing := [name for index, name in enumerate(task.names) if index not in found]:
        raise UserError(
            f"{where} has no image of {', '.join(missing)}, which task {task.name} needs. "
            "Add some, or choose a coarser task such as task=2class or task=oa."
        )


def list_data(settings: Settings) -> Collection:
    """Finds the source and lists it. This is quick, so it runs before the heavy imports."""
    data = settings.data
    if data.source is None and data.kaggle:
        data.source = str(kaggle.download(data.kaggle))
    elif data.source is None:
        log.info("No data is named: training on synthetic phantoms. Name yours with data.source=.")
        data.source = str(phantom_folder(data.phantoms))
    collection = read_source(data.source, data)
    log.info(collection.describe())
    collection.scale.require_answers(settings.task, "the labels")
    settings.report.check(collection)
    _require_classes(collection.records, settings.task, str(collection.source))

    # Absolute paths let the run resume from any working directory.
    data.source = str(collection.source)
    data.images = data.images and str(Path(data.images).expanduser().resolve())
    on_disk = {x for x in data.exclude if is_list(x) or ("/" in x and Path(x).exists())}
    data.exclude = [str(Path(x).resolve()) if x in on_disk else x for x in data.exclude]
    if data.splits not in ("given", "new"):
        data.splits = str(Path(data.splits).expanduser().resolve())
    settings.synthetic = collection.synthetic
    if data.size == "auto":
        data.size = _PHANTOM_SIZE if collection.synthetic else FRAME
    if data.framing == "auto":
        data.framing = detect_framing(collection)
    log.info(f"Framing: {FRAMINGS[data.framing]}")
    if settings.stopping.macro.max_batch_size == "auto":
        # Both keep DenseNet169 below 4 GB.
        settings.stopping.macro.max_batch_size = 20 if data.framing == "whole" else 24
    if settings.model.weights == "auto" and collection.synthetic:
        settings.model.weights = "none"
    return collection


def preprocessing_for(settings: Settings) -> Preprocessing:
    data, size = settings.data, int(settings.data.size)
    rows = band_rows(data.band, size, settings.model.transformer.patch)
    return framed(data.framing, size, rows, data.fix_negatives)


def read_data(collection: Collection, settings: Settings) -> DataSet:
    """Decodes and splits the data, and refuses it if it is unfit to train on."""
    dataset = DataSet(collection, preprocessing_for(settings), settings.data, settings.test)
    dataset.require_fit()
    members = {split: [dataset.records[i] for i in dataset.gradable(split)] for split in SPLITS}
    _require_classes(members["train"], settings.task, "The training split")
    classes = {settings.task.label(record.grade) for record in members["val"]}
    if len(classes) < 2 or len(members["val"]) < ranks.count():
        raise UserError(
            f"The validation split has {len(members['val'])} images of {len(classes)} classes, too "
            "few to stop by. Add images of more patients, or split afresh with data.splits=new."
        )
    sizes = [
        f"{split} {len(own)}" + (f" ({count} patients)" if (count := count_patients(own)) else "")
        for split, own in members.items()
        if own
    ]
    log.info(f"Images: {', '.join(sizes)}. Patient separation is {separation(collection.records)}.")
    if missed := len(dataset.records) - sum(map(len, members.values())):
        log.info(
            f"No knee was found in {missed} more, which `kneeoa audit` lists. They are not trained "
            "on, and count as wrong in accuracy."
        )
    return dataset


def choose_machine(settings: Settings) -> None:
    import torch
    from timm.optim import list_optimizers

    from kneeoa.devices import choose_device, choose_precision

    if settings.optim.name not in list_optimizers():
        raise UserError(f"optim.name={settings.optim.name} is not one of timm's, such as adamw.")
    if "tensorboard" in settings.logger.names and not importlib.util.find_spec("tensorboard"):
        raise UserError("logger=tensorboard needs TensorBoard: pip install tensorboard")
    trainer = settings.trainer
    device = choose_device(trainer.accelerator)
    precision = choose_precision(device) if trainer.precision == "auto" else trainer.precision
    precision = "32-true" if precision == "32" else precision
    most = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device)
    devices = (most or 2) if trainer.devices == "auto" else trainer.devices
    if ranks.count() > 1:
        devices = ranks.count()
    elif most and devices > most:
        raise UserError(f"trainer.devices={devices}, but this machine has {most} {device} devices.")
    chosen = {"accelerator": device, "precision": precision, "devices": devices}
    settings.trainer = trainer.model_copy(update=chosen)
    if settings.data.workers == "auto":
        # On CPU, a worker only takes a core from the network.
        spare = max(1, usable_cores() // (most or 1) - 1)
        settings.data.workers = 0 if device == "cpu" else min(8, spare)


def create_network(settings: Settings) -> Network:
    """The network with seeded random weights."""
    import torch

    from kneeoa.models.network import Network

    model, shape = settings.model, preprocessing_for(settings).shape
    front_end = Transformer(**model.transformer.model_dump()) if model.front_end else None
    classes = len(settings.task.classes)
    torch.manual_seed(settings.seed)
    try:
        network = Network(Architecture(model.backbone, classes, shape, front_end, model.dropout))
        with torch.no_grad():
            network.eval()(torch.zeros(1, 1, *shape))
    except (ValueError, RuntimeError, AssertionError, TypeError) as error:
        raise UserError(
            f"{model.backbone} cannot take a {shape[0]} x {shape[1]} input ({error}). "
            "Change data.size, or set data.framing=whole."
        ) from error
    if model.freeze and model.freeze >= len(network.stages()):
        raise UserError(f"model.freeze must be below {len(network.stages())} for {model.backbone}.")
    return network.train()
