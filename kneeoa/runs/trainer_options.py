"""The user's callbacks and Trainer arguments, and why some cannot go with adaptive epochs."""

import inspect
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning import callbacks as stock

from kneeoa.errors import UserError
from kneeoa.runs.parts import Part, build
from kneeoa.training.stopping import AdaptiveStopping

_NO_LENGTH = "an adaptive epoch has no fixed length, so Lightning would skip validation"
_EVERY_EPOCH = "the stopping rule and the choice of weights need one validation after each epoch"
_KEEPS = "a run needs its checkpoint and validation"
_TORCHRUN = "kneeoa starts the processes: use trainer=ddp, or torchrun for several nodes"
# By argument: the values that are harmless, and the reason against any other.
_ARGUMENTS: dict[str, tuple[tuple[Any, ...], str]] = {
    "limit_train_batches": ((), f"{_NO_LENGTH}. Set data.epoch_passes and data.min_steps"),
    "overfit_batches": ((0,), f"{_NO_LENGTH}. Set data.per_grade and data.fixed_subset=true"),
    "val_check_interval": ((), f"{_EVERY_EPOCH}. Shorten it with data.epoch_passes"),
    "check_val_every_n_epoch": ((1,), f"{_EVERY_EPOCH}. Lengthen it with data.epoch_passes"),
    "fast_dev_run": ((False,), f"{_KEEPS}. Try trainer.max_steps=2"),
    "barebones": ((False,), _KEEPS),
    "enable_checkpointing": ((True,), _KEEPS),
    "use_distributed_sampler": ((False,), "kneeoa's sampler shards the adaptive epochs itself"),
    "num_nodes": ((1,), _TORCHRUN),
    "strategy": (("auto", "ddp", "ddp_find_unused_parameters_true"), _TORCHRUN),
    "default_root_dir": ((), "a run has one folder. Set hydra.run.dir"),
    "callbacks": ((), "they have a setting of their own: callbacks.NAME._target_=CLASS"),
    "logger": ((), "it has a setting of its own: logger=NAME or logger.NAME._target_=CLASS"),
}
_CALLBACKS = {
    stock.BatchSizeFinder: "the sampler sets the batch size. Sweep data.batch_size",
    stock.LearningRateFinder: "the warm-up and the cool-down set the rate. Sweep optim.lr",
    stock.StochasticWeightAveraging: "it needs the last epoch in advance. Use optim.averaging",
    stock.ModelPruning: "it renames weights, so that the best epoch's could not be kept",
    stock.Timer: "it would leave no time to cool down and score. Set trainer.max_time",
    AdaptiveStopping: "every run has one. Set it with stopping=",
}


def trainer_keys() -> list[str]:
    return [*inspect.signature(pl.Trainer).parameters]


def own_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments to pass on, with any `_target_` in them built."""
    passed = {}
    for name, value in given.items():
        harmless, reason = _ARGUMENTS.get(name, ((), ""))
        if name == "limit_val_batches" and not value:
            reason = _EVERY_EPOCH
        whole = name in ("limit_train_batches", "val_check_interval") and repr(value) == "1.0"
        if not reason:
            passed[name] = build(value, f"trainer.{name}")
        elif not (whole or value in harmless):
            raise UserError(f"trainer.{name}={value} cannot be used: {reason}.")
    return passed


def own_callbacks(parts: dict[str, Part]) -> list[stock.Callback]:
    made = {name: build(part, f"callbacks.{name}", stock.Callback) for name, part in parts.items()}
    for name, callback in made.items():
        for kind, reason in _CALLBACKS.items():
            if isinstance(callback, kind):
                raise UserError(f"callbacks.{name}, a {kind.__name__}, cannot be used: {reason}.")
    return [*made.values()]
