"""Assembling the Lightning Trainer, and training until the stop."""

import logging
import math
import os
from functools import partial
from typing import Any, Literal

import pytorch_lightning as pl
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from pytorch_lightning.callbacks import Callback, EarlyStopping
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger
from pytorch_lightning.strategies import DDPStrategy

from kneeoa.data.dataset import DataSet
from kneeoa.devices import keep_freed_memory, memory_format
from kneeoa.models.network import Network
from kneeoa.runs import ranks
from kneeoa.runs.folder import RunFolder
from kneeoa.runs.settings import Settings, StoppingSettings
from kneeoa.spreadsheet import write_csv
from kneeoa.terminal import log
from kneeoa.training.checkpoints import AtomicCheckpointIO, SaveEveryEpoch
from kneeoa.training.controllers import Macro, Micro
from kneeoa.training.course import Course
from kneeoa.training.datamodule import KneeData
from kneeoa.training.module import KneeModule
from kneeoa.training.progress import EpochProgress
from kneeoa.training.stopping import AdaptiveStopping


def _adaptive_stopping(
    rules: StoppingSettings, module: KneeModule, data: KneeData
) -> AdaptiveStopping:
    macro, micro, batches = rules.macro, rules.micro, data.batches

    def grow_batch() -> None:
        grown = min(math.ceil(batches.batch_size * macro.batch_growth), int(macro.max_batch_size))
        if grown > batches.batch_size:
            log.info(f"macro: the batch grows from {batches.batch_size} to {grown}")
            batches.batch_size = grown

    mode: Literal["min", "max"] = "min" if rules.monitor == "loss" else "max"
    probing = micro.enabled and micro.watch == "val"
    return AdaptiveStopping(
        Macro(macro.warmup, macro.tolerance, macro.confirm, macro.window)
        if macro.enabled
        else None,
        Micro(micro.interval, micro.min_share, micro.evidence) if micro.enabled else None,
        monitor=f"val_{rules.monitor}",
        mode=mode,
        gce=module.gce,
        probe=partial(module.probe_losses, data.probe(micro.probe_size)) if probing else None,
        on_stall=grow_batch,
    )


def _loggers(names: list[Literal["csv", "tensorboard"]], folder: RunFolder) -> list[Logger]:
    kinds = {"csv": CSVLogger, "tensorboard": partial(TensorBoardLogger, default_hp_metric=False)}
    return [kinds[name](folder.path / "logs", name) for name in names]  # type: ignore[operator]


def _placement(settings: Settings) -> dict[str, Any]:
    """Trainer arguments for one process, or for one of torchrun's."""
    if ranks.count() == 1:
        # A named environment keeps Lightning from taking over a SLURM job's signals.
        return {"devices": 1, "plugins": [AtomicCheckpointIO(), LightningEnvironment()]}
    per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    return {
        "devices": per_node,
        "num_nodes": ranks.count() // per_node,
        "strategy": DDPStrategy(find_unused_parameters=bool(settings.model.front_end_epochs)),
        "plugins": [AtomicCheckpointIO(), TorchElasticEnvironment()],
    }


def fit(network: Network, dataset: DataSet, settings: Settings, folder: RunFolder) -> None:
    """Trains from the folder's checkpoint, if it has one. The result is in the checkpoint."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    keep_freed_memory()
    device, precision = settings.trainer.accelerator, settings.trainer.precision
    network.to(memory_format=memory_format(device, precision))
    data = KneeData(dataset, settings.task, settings.data, settings.seed)
    module = KneeModule(network, data.batches, settings)
    stopping = _adaptive_stopping(settings.stopping, module, data)
    data.wrap = stopping.cuttable
    publish = partial(write_csv, folder.history, synthetic=settings.synthetic)
    callbacks: list[Callback] = [EpochProgress(module), stopping]
    if patience := settings.stopping.static_patience:
        # Checking at the end of validation lets Course see the request in the same epoch.
        callbacks.append(
            EarlyStopping(
                stopping.monitor, 0, patience, mode=stopping.mode, check_on_train_epoch_end=False
            )
        )
    trainer = pl.Trainer(
        accelerator=device,
        precision=precision,  # type: ignore[arg-type]
        max_epochs=settings.trainer.max_epochs,
        callbacks=[
            *callbacks,
            Course(module, stopping, publish),
            SaveEveryEpoch(folder.checkpoint),
        ],
        logger=_loggers(settings.logger.names, folder) or False,
        default_root_dir=folder.path,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_autolog_hparams=False,
        **_placement(settings),
    )
    trainer.fit(module, data, ckpt_path=folder.checkpoint if folder.checkpoint.exists() else None)
