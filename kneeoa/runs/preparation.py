"""From settings to checked data. Each step resolves its `auto` settings in place."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kneeoa.data import kaggle
from kneeoa.data.dataset import DataSet
from kneeoa.data.entries import anchored
from kneeoa.data.framing import FRAMINGS, Framing, band_rows, detect_framing, framed
from kneeoa.data.loading import require_labels, require_trainable, usual_size
from kneeoa.data.options import SourceOptions
from kneeoa.data.phantoms import phantom_folder
from kneeoa.data.records import Collection
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.models.bundle import SHIPPED_NAME
from kneeoa.parallel import usable_cores
from kneeoa.runs import ranks
from kneeoa.runs.recipe import settle_sides
from kneeoa.runs.settings import Settings
from kneeoa.terminal import log

if TYPE_CHECKING:
    from kneeoa.models.weights import InitialWeights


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
    require_labels(collection, settings.task)
    settings.report.check(collection)

    # Absolute paths let the run resume from any working directory.
    source, data = anchored(data.source, data)
    settings.data, data.source = data, source
    data.external = {k: anchored(own, SourceOptions())[0] for k, own in data.external.items()}
    if data.splits not in ("given", "new"):
        data.splits = str(Path(data.splits).expanduser().resolve())
    settings.loss.teachers = [
        name if name == SHIPPED_NAME else str(Path(name).expanduser().resolve())
        for name in settings.loss.teachers
    ]
    settings.synthetic = collection.synthetic
    if data.size == "auto":
        data.size = usual_size(collection)
    if settings.model.weights == "auto" and collection.synthetic:
        settings.model.weights = "none"
    return collection


def choose_framing(collection: Collection, settings: Settings) -> None:
    data = settings.data
    if data.framing == "auto":
        data.framing = detect_framing(collection)
    settle_sides(settings)
    log.info(f"Framing: {FRAMINGS[data.framing]}")
    if settings.stopping.macro.max_batch_size == "auto":
        # Both keep DenseNet169 below 4 GB.
        settings.stopping.macro.max_batch_size = 20 if data.framing == "whole" else 24


def preprocessing_for(settings: Settings, framing: Framing | None = None) -> Preprocessing:
    data, size = settings.data, int(settings.data.size)
    assert data.band != "auto"
    rows = band_rows(data.band, size, settings.model.transformer.patch)
    return framed(framing or data.framing, size, rows, data.fix_negatives, data.one_side is True)


def read_data(
    collection: Collection, settings: Settings, settled: Sequence[str] | None = None
) -> DataSet:
    """Decodes and splits the data, and refuses it if it is unfit to train on."""
    dataset = DataSet(
        collection, preprocessing_for(settings), settings.data, settings.test, settled
    )
    if settled is None:  # A run that has begun has passed these checks, as they then were.
        require_trainable(dataset, settings.task, ranks.count())
    return dataset


def choose_weights(settings: Settings) -> InitialWeights:
    from kneeoa.models.weights import find_weights

    model = settings.model
    backbone = model.network["_target_"] if model.network else model.backbone
    weights = find_weights(model.weights, backbone, own=bool(model.network))
    model.weights, model.backbone = weights.source, weights.backbone
    return weights


def choose_machine(settings: Settings) -> None:
    import torch
    from timm.optim import list_optimizers

    from kneeoa.devices import choose_device, choose_precision

    if settings.optim.name not in list_optimizers():
        raise UserError(f"optim.name={settings.optim.name} is not one of timm's, such as adamw.")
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
