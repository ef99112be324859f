"""The parts of a recipe that depend on the initial weights, the framing and the stopping rule."""

from collections.abc import Sequence

from pydantic import BaseModel

from kneeoa.data.framing import NARROW_BAND
from kneeoa.errors import UserError
from kneeoa.imaging.preprocessing import FRAME
from kneeoa.models.bundle import Bundle
from kneeoa.runs.settings import Settings

# The families in which freezing and pooling have been measured.
_FAMILIES = ("densenet", "resnet")


def _fill(group: BaseModel, **values: object) -> None:
    for name, value in values.items():
        if getattr(group, name) == "auto":
            setattr(group, name, value)


def settle_stopping(settings: Settings) -> None:
    rules = settings.stopping
    relative = rules.macro.enabled and rules.macro.window == "relative"
    _fill(rules, calibrated=relative)
    _fill(rules.macro, tolerance=0.3 if relative else 0.005)
    _fill(rules.macro, warmup=2 if relative else 1, batch_growth=1.0 if relative else 1.5)
    _fill(settings.optim, cooldown=1.0 if relative else 0.4)


def settle_network(settings: Settings, parent: Bundle | None, teachers: Sequence[Bundle]) -> None:
    """A run sees the rows that its `parent`, the model in `model.weights`, or its teachers saw."""
    model, band = settings.model, NARROW_BAND
    family = not model.network and model.backbone.startswith(_FAMILIES)
    if model.pool == "avgmax" and not family:
        raise UserError(f"model.pool=avgmax is for DenseNets and ResNets, not {model.backbone}.")
    pretrained = family and model.weights != "none"
    _fill(model, pool=parent.architecture.pool if parent else "avgmax" if pretrained else "avg")
    _fill(model, freeze=2 * pretrained, mirror=not (parent and parent.preprocessing.get("sides")))
    # While the front end learns, gradients must cross the frozen stages to reach it.
    _fill(model, front_end_epochs=1 if model.freeze else None)
    if guide := parent or next(iter(teachers), None):
        (top, bottom), size = guide.preprocessing["rows"], guide.preprocessing["size"]
        if bottom - top < size:
            band = round(top * FRAME / size), round(bottom * FRAME / size)
    _fill(settings.data, band=band)


def settle_sides(settings: Settings) -> None:
    """Only a framed knee shows its side."""
    data = settings.data
    both = data.framing == "whole" or settings.model.mirror or data.augment.flip is True
    _fill(data, one_side=not both)
    _fill(data.augment, flip=not data.one_side)
