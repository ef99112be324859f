"""Assembling the Lightning parts from the settings, and training until the stop."""

import logging
import math
import os
import signal
from functools import partial
from typing import Any, Literal

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from pytorch_lightning.callbacks import Callback, EarlyStopping, ModelSummary, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import SIGTERMException

from kneeoa.containment import log_level
from kneeoa.data.dataset import DataSet
from kneeoa.devices import keep_freed_memory, memory_format
from kneeoa.evaluation.metrics import baseline
from kneeoa.models.bundle import Bundle
from kneeoa.models.network import Network
from kneeoa.runs import parts, ranks
from kneeoa.runs.folder import RunFolder
from kneeoa.runs.settings import DataSettings, Settings, StoppingSettings
from kneeoa.runs.time_limit import TimeLimit
from kneeoa.runs.trainer_options import own_arguments, own_callbacks
from kneeoa.spreadsheet import write_csv
from kneeoa.tasks import Task
from kneeoa.terminal import log
from kneeoa.training.callbacks import FreezeAfter, SeedEveryEpoch, seed_all
from kneeoa.training.checkpoints import AtomicCheckpointIO
from kneeoa.training.controllers import Macro, Micro
from kneeoa.training.course import Course
from kneeoa.training.datamodule import KneeDataModule
from kneeoa.training.deadline import Deadline
from kneeoa.training.module import KneeModule
from kneeoa.training.progress import EpochProgress
from kneeoa.training.stopping import AdaptiveStopping
from kneeoa.training.teachers import Teachers

_LIGHTNING = ("pytorch_lightning", "lightning_fabric")
# What a user asks of these is their output.
_TALKATIVE = ("pytorch_lightning.profilers", "pytorch_lightning.callbacks.model_summary")


def create_data(
    dataset: DataSet, task: Task, data: DataSettings, seed: int, transforms: list[Any]
) -> KneeDataModule:
    same = {"batch_size", "workers", "per_grade", "balance", "fixed_subset", "split_seed"}
    given = data.model_dump(include=same | {"epoch_passes", "min_steps"})
    augment = data.augment.model_dump(exclude={"mixup"})
    return KneeDataModule(dataset, task, augment=augment, transforms=transforms, seed=seed, **given)


def _adaptive_stopping(
    rules: StoppingSettings, module: KneeModule, data: KneeDataModule
) -> AdaptiveStopping:
    macro, micro, batches = rules.macro, rules.micro, data.batches

    def grow_batch() -> None:
        wanted = math.ceil(batches.batch_size * float(macro.batch_growth))
        grown = min(wanted, int(macro.max_batch_size))
        if grown > batches.batch_size:
            log.info(f"macro: the batch grows from {batches.batch_size} to {grown}")
            batches.batch_size = grown

    mode: Literal["min", "max"] = "min" if rules.monitor == "loss" else "max"
    labels = [data.task.label(record.grade) for record in data.records("val")]
    chance = baseline(labels, data.task.names)[rules.monitor] * (1 if mode == "min" else -1)
    probing = micro.enabled and micro.watch == "val"
    return AdaptiveStopping(
        Macro(int(macro.warmup), float(macro.tolerance), macro.confirm, macro.window, chance)
        if macro.enabled
        else None,
        Micro(micro.interval, micro.min_share, micro.evidence) if micro.enabled else None,
        monitor=f"val_{rules.monitor}",
        mode=mode,
        probe=partial(module.probe_losses, data.probe(micro.probe_size)) if probing else None,
        on_stall=grow_batch,
    )


class Training:
    """A run's Lightning parts. Making it builds and tries those that need no network or data."""

    def __init__(self, settings: Settings):
        self._settings = settings
        self.teachers: list[Bundle] = []
        loss, optimizer = settings.loss.criterion, settings.optim.optimizer
        seed_all(settings.seed)
        soft = bool(settings.data.augment.mixup or settings.loss.teachers)
        self._loss = parts.create_loss(loss, len(settings.task.classes), soft) if loss else None
        self._optimizer = optimizer and parts.factory(optimizer, "optim.optimizer")
        self._transforms = parts.create_transforms(
            settings.data.transforms, int(settings.data.size)
        )
        self._callbacks = own_callbacks(settings.callbacks)
        self._arguments = own_arguments(settings.trainer.model_extra or {})
        plugins = self._arguments.pop("plugins", None) or []
        self._plugins = plugins if isinstance(plugins, list) else [plugins]
        if self._arguments or self._callbacks or self._plugins:
            with parts.trying("Lightning refuses the trainer or callbacks settings"):
                self._trainer([], [])
        if self._optimizer or settings.scheduler.model_extra:
            with parts.trying("optim.optimizer or scheduler cannot be used"):
                module = self._module(torch.nn.Linear(1, 1), epoch_batches=100)
                made = module.create_optimizer()
                made.step(lambda: 0.0)
                if module.scheduler:
                    module.step_scheduler()

    def _module(self, network: torch.nn.Module, epoch_batches: int) -> KneeModule:
        s, rules = self._settings, self._settings.stopping
        steps = math.ceil(epoch_batches / self._arguments.get("accumulate_grad_batches", 1))
        adaptive = rules.macro.enabled or rules.micro.enabled or rules.static_patience
        total = None if adaptive else steps * s.trainer.max_epochs
        scheduler, interval = parts.create_scheduler(s.scheduler, total)
        return KneeModule(
            network,
            s.task,
            loss=self._loss,
            label_smoothing=s.loss.label_smoothing,
            ordinal=s.loss.ordinal,
            gradient=s.loss.gradient,
            mixup=s.data.augment.mixup,
            optimizer=self._optimizer or s.optim.name,
            scheduler=scheduler,
            interval=interval,
            monitor=s.scheduler.monitor,
            compile=s.trainer.compile,
            **s.optim.model_dump(exclude={"name", "optimizer", "cooldown"}),
        )

    def _placement(self) -> dict[str, Any]:
        """Trainer arguments for one process, or for one of torchrun's."""
        plugins = [AtomicCheckpointIO(self._settings.has_own_parts), *self._plugins]
        if ranks.count() == 1:
            # A named environment keeps Lightning from taking over a SLURM job's signals.
            return {"devices": 1, "plugins": [*plugins, LightningEnvironment()]}
        per_node, model = int(os.environ["LOCAL_WORLD_SIZE"]), self._settings.model
        unused = model.front_end_epochs is not None or self._settings.has_own_parts
        return {
            "devices": per_node,
            "num_nodes": ranks.count() // per_node,
            "strategy": DDPStrategy(find_unused_parameters=unused),
            "plugins": [*plugins, TorchElasticEnvironment()],
        }

    def _has(self, kind: type[Callback]) -> bool:
        return any(isinstance(callback, kind) for callback in self._callbacks)

    def _trainer(self, last: list[Callback], loggers: list[Logger], **more: Any) -> pl.Trainer:
        trainer = self._settings.trainer
        usual: dict[str, Any] = {
            "num_sanity_val_steps": 0,
            "enable_progress_bar": self._has(ProgressBar),
            "enable_model_summary": self._has(ModelSummary),
            "enable_autolog_hparams": False,
        }
        with log_level(logging.ERROR, *_LIGHTNING):
            return pl.Trainer(
                accelerator=trainer.accelerator,
                precision=trainer.precision,  # type: ignore[arg-type]
                max_epochs=trainer.max_epochs,
                callbacks=[SeedEveryEpoch(self._settings.seed), *self._callbacks, *last],
                logger=loggers or False,
                use_distributed_sampler=False,
                **usual | self._arguments | self._placement() | more,
            )

    def _publish(self, folder: RunFolder, history: list[dict[str, Any]], to: pl.Trainer) -> None:
        synthetic = self._settings.synthetic
        columns = dict.fromkeys(history[-1])  # A stored run's first epochs may have fewer.
        write_csv(folder.history, [columns | row for row in history], synthetic)
        numbers = {k: value for k, value in history[-1].items() if isinstance(value, int | float)}
        for logger in to.loggers:
            logger.log_metrics(numbers | ({"synthetic": 1} if synthetic else {}), to.global_step)
            logger.save()

    def fit(
        self,
        network: Network,
        dataset: DataSet,
        folder: RunFolder,
        loggers: list[Logger],
        limit: TimeLimit,
    ) -> None:
        """Trains from the folder's checkpoint, if it has one. The result is in the checkpoint."""
        s = self._settings
        keep_freed_memory()
        if not network.architecture.own:  # Another's code may `view` its feature maps.
            network.to(memory_format=memory_format(s.trainer.accelerator, s.trainer.precision))
        network.freeze(int(s.model.freeze))
        data = create_data(dataset, s.task, s.data, s.seed, self._transforms)
        data.batches.ranks = ranks.count()
        module = self._module(network, len(data.batches))
        if self.teachers:
            module.teachers = Teachers(self.teachers, s.loss.teacher_share)
        module.consistency = s.loss.consistency
        data.examples.paired = bool(self.teachers or module.consistency)
        stopping = _adaptive_stopping(s.stopping, module, data)
        callbacks: list[Callback] = [stopping]
        if not self._arguments.get("enable_progress_bar", self._has(ProgressBar)):
            callbacks.insert(
                0, EpochProgress(data.batches, module.schedule, module.gce, s.synthetic)
            )
        if s.model.front_end_epochs is not None:
            callbacks.append(FreezeAfter(network.front_end, int(s.model.front_end_epochs)))
        if patience := s.stopping.static_patience:
            callbacks.append(EarlyStopping(stopping.monitor, 0, patience, mode=stopping.mode))
        deadline = (
            Deadline(limit.end, limit.images, data.batches, module.schedule) if limit.end else None
        )
        callbacks += [deadline] if deadline else []
        publish, path = partial(self._publish, folder), folder.checkpoint
        course = Course(
            module,
            data.batches,
            stopping,
            path,
            publish,
            float(s.optim.cooldown),
            s.loss.name == "gce",
            f"val_{s.stopping.kept_by}",
            deadline,
        )
        trainer = self._trainer([*callbacks, course], loggers, default_root_dir=folder.path)
        try:
            with log_level(logging.ERROR, *_LIGHTNING), log_level(logging.INFO, *_TALKATIVE):
                trainer.fit(module, data, ckpt_path=path if path.exists() else None)
        except SIGTERMException:  # Its status is 0.
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as ended:  # Lightning answers Ctrl-C by ending the caller's program.
            if isinstance(ended.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
