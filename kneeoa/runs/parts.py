"""The user's own parts: from `_target_` settings to objects, each tried before any data is read."""

import copy
import difflib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal

import torch
from hydra.utils import instantiate
from torch import nn
from torch.optim import lr_scheduler

from kneeoa.errors import UserError, one_line
from kneeoa.runs.settings import SchedulerSettings, targets
from kneeoa.training.transforms import check_transforms  # before a part imports albumentations

Part = dict[str, Any]


def look_in(*folders: str) -> None:
    """Lets modules be found there too, after the installed ones."""
    sys.path += [folder for folder in folders if folder not in sys.path]


def _meant(error: BaseException) -> str:
    if not (isinstance(error, AttributeError) and error.name):
        return ""
    close = difflib.get_close_matches(error.name, dir(error.obj), 1)
    return f". Did you mean {close[0]}?" if close else ""


@contextmanager
def trying(what: str) -> Iterator[None]:
    """Turns whatever another's code raises into a short message."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, ImportError) or type(cause).__module__.startswith("hydra"):
            if cause.__cause__ is None:
                break
            cause = cause.__cause__
        hint = "\nModules are sought on PYTHONPATH and in the working folder."
        lost = isinstance(cause, ModuleNotFoundError)
        raise UserError(f"{what}: {one_line(cause)}{hint * lost}{_meant(cause)}") from error


def build(part: Any, key: str, kind: type = object, **arguments: Any) -> Any:
    """The object that the setting `key` describes. Anything without a `_target_` stays as it is."""
    if not (names := [*targets(part)]):
        return part
    for module, _, name in (target.rpartition(".") for target in names):
        # Hydra would call a missing class a missing module.
        with trying(f"{key}={names[0]} cannot be made"), suppress(ImportError):
            getattr(importlib.import_module(module or "builtins"), name)
    # Hydra wants to be told what a config may call; this one is the user's own.
    allowed = [*names, *(f"{name.partition('.')[0]}.*" for name in names)]
    with trying(f"{key}={names[0]} cannot be made"):
        made = instantiate(part, _convert_="all", _execution_whitelist_=allowed, **arguments)
    if not isinstance(made, kind):
        raise UserError(f"{key}={names[0]} gives a {type(made).__name__}, not a {kind.__name__}.")
    return made


def factory(part: Part, key: str) -> partial[Any]:
    made: partial[Any] = build(part, key, _partial_=True)
    return made


def create_transforms(parts: list[Part], size: int) -> list[Any]:
    transforms = [build(part, "data.transforms") for part in parts]
    check_transforms(copy.deepcopy(transforms), size)
    return transforms


def create_loss(part: Part, classes: int, soft: bool) -> nn.Module:
    """With `soft`, the targets are rows of probabilities."""
    loss: nn.Module = build(part, "loss.criterion", nn.Module)
    labels, what = torch.arange(2 * classes) % classes, f"The loss {part['_target_']}"
    logits = torch.linspace(-1, 1, 2 * classes**2).view(-1, classes).requires_grad_()
    mixed = ", which mixup and teachers make rows of probabilities" * soft
    with trying(f"{what} cannot take logits and targets{mixed}"):
        value = copy.deepcopy(loss)(logits, torch.eye(classes)[labels] if soft else labels)
    if not (isinstance(value, torch.Tensor) and value.numel() == 1 and value.requires_grad):
        raise UserError(f"{what} must return the batch mean: one number, with a gradient.")
    return loss


def create_scheduler(
    settings: SchedulerSettings, steps: int | None
) -> tuple[Callable[..., Any] | None, Literal["epoch", "step"]]:
    """Its factory and interval. `steps` are the whole run's, if no rule can end it sooner."""
    if not settings.model_extra:
        return None, "epoch"
    make = factory(settings.model_extra, "scheduler")
    kind = make.func if inspect.isclass(make.func) else object
    if issubclass(kind, lr_scheduler.OneCycleLR):
        if steps is None:
            raise UserError(
                "OneCycleLR needs the number of steps, which a run that stops by itself cannot "
                "know. Set stopping=none and trainer.max_epochs, or use optim.cooldown."
            )
        if {"total_steps", "epochs", "steps_per_epoch"} & make.keywords.keys():
            raise UserError("Give OneCycleLR no length: it lasts for trainer.max_epochs.")
        make = partial(make, total_steps=steps)
    if settings.interval != "auto":
        return make, settings.interval
    by_step = issubclass(kind, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
    return make, "step" if by_step else "epoch"
