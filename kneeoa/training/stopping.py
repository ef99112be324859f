"""The Callback that wires the controllers into Lightning."""

import math
from collections.abc import Callable, Iterable, Iterator
from types import EllipsisType
from typing import Any, Literal

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Callback
from torch import Tensor
from torch.utils.data import DataLoader

from kneeoa.terminal import log
from kneeoa.training.controllers import Macro, Micro
from kneeoa.training.gce import GradualCrossEntropy


class _Cuttable:
    """A loader that ends once its epoch is cut.

    It has no `__len__`: behind one, Lightning skips validation after an epoch that ends early.
    """

    def __init__(self, loader: Iterable[Any], stopping: AdaptiveStopping):
        self._loader, self._stopping = loader, stopping

    def __iter__(self) -> Iterator[Any]:
        self._stopping.cut = False
        for batch in self._loader:
            yield batch
            if self._stopping.cut:
                return

    @property
    def dataset(self) -> Any:
        return getattr(self._loader, "dataset", None)

    @property
    def _iterator(self) -> Any:
        """Lightning ends a DataLoader's workers through this. Without it, each takes 5 s to end."""
        return getattr(self._loader, "_iterator", None)

    @_iterator.setter
    def _iterator(self, value: Any) -> None:
        if isinstance(self._loader, DataLoader):
            self._loader._iterator = value


class AdaptiveStopping(Callback):
    """Ends an epoch (micro) and the training (macro) when they stop gaining.

    With no rule named, it has both at their defaults.

    Args:
        macro: The rule between epochs, or None.
        micro: The rule within an epoch, or None. It needs `gce`, and a KneeDataModule or a
            training loader that went through `cuttable`.
        monitor: The logged validation metric that `macro` watches.
        mode: Whether that metric should fall or rise.
        gce: The loss whose account `micro` reads. The default is the module's `gce`.
        probe: Returns the losses of fixed validation images, for `micro` to watch in place of GCE.
        on_stall: Called after a stalled epoch that does not yet confirm a plateau.
    """

    def __init__(
        self,
        macro: Macro | EllipsisType | None = ...,
        micro: Micro | EllipsisType | None = ...,
        *,
        monitor: str = "val_loss",
        mode: Literal["min", "max"] = "min",
        gce: GradualCrossEntropy | None = None,
        probe: Callable[[], Tensor] | None = None,
        on_stall: Callable[[], None] | None = None,
    ):
        if macro is ... and micro is ...:
            macro, micro = Macro(), Micro()
        self.macro = macro if isinstance(macro, Macro) else None
        self.micro = micro if isinstance(micro, Micro) else None
        self.monitor, self.mode = monitor, mode
        self.gce, self.probe, self.on_stall = gce, probe, on_stall
        self.active = True
        self.cut = False
        self.verdict = self.reason = ""
        self._wrapped = False
        self._looked_at = 0
        self._probed: Tensor | None = None

    def cuttable(self, loader: Iterable[Any]) -> Iterable[Any]:
        """Wraps the training loader so that `micro` can end its epochs."""
        self._wrapped = True
        return _Cuttable(loader, self)

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.gce = self.gce or getattr(pl_module, "gce", None)
        if self.micro and self.gce is None:
            raise ValueError("the micro controller needs gce=, the module's GradualCrossEntropy")

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        partial = trainer.limit_train_batches != 1.0 or trainer.val_check_interval != 1.0
        if self._wrapped and partial:
            raise ValueError(
                "adaptive epochs have no length, so limit_train_batches and val_check_interval "
                "would skip validation: shorten the epoch in the data instead"
            )

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.verdict, self._looked_at, self._probed = "", 0, None
        if self.micro:
            if not self._wrapped:
                raise ValueError("pass the training loader through AdaptiveStopping.cuttable")
            self.micro.start_epoch()

    def _look(self, gce: GradualCrossEntropy) -> tuple[float, float]:
        """The watched loss, and the standard error of its change since the last look."""
        if self.probe is None:
            since, self._looked_at = self._looked_at, gce.consumed
            return gce.value, gce.error_of_change(since) if since else 0.0
        before, self._probed = self._probed, self.probe()
        spread = 0.0 if before is None else float((self._probed - before).std())
        return float(self._probed.mean()), spread / math.sqrt(len(self._probed))

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        # Not on_train_batch_end: a Callback's runs before the module's has updated GCE.
        micro, gce = self.micro, self.gce
        if not (micro and gce and self.active) or self.cut:
            return
        if batch_idx == 0 or batch_idx % micro.interval:
            return
        # This batch and the one that Lightning has fetched ahead train in any case.
        if gce.consumed * (batch_idx + 2) >= gce.planned * batch_idx:
            return
        fired = micro.observe(*self._look(gce), gce.consumed / gce.planned)
        self.cut = trainer.strategy.reduce_boolean_decision(fired, all=False)
        if self.cut:
            log.info(
                f"micro: epoch {trainer.current_epoch + 1} ends early, as Patience "
                f"{micro.patience.value:+.2g} passed the noise margin {micro.margin:.2g} "
                f"after {gce.consumed} of {gce.planned} examples"
            )

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        fitting = trainer.state.fn == "fit" and not trainer.sanity_checking
        if not (self.macro and self.active and fitting):
            return
        if self.monitor not in trainer.callback_metrics:
            raise ValueError(f"log {self.monitor} in validation, or name another monitor=")
        score = trainer.strategy.broadcast(float(trainer.callback_metrics[self.monitor]))
        cooled = trainer.callback_metrics.get("val_calibrated_loss", math.inf)
        cooled = trainer.strategy.broadcast(
            float(cooled) if self.monitor == "val_loss" else math.inf
        )
        self.verdict = self.macro.observe(score if self.mode == "min" else -score, cooled)
        if self.verdict not in ("stalled", "plateau"):
            return
        count = f"stall {self.macro.stalls} of {self.macro.confirm}"
        evidence = "1, a setback" if self.macro.set_back else f"-{self.macro.tolerance:g}, {count}"
        reason = (
            f"{self.monitor} {'plateaued' if self.verdict == 'plateau' else 'stalled'} at epoch "
            f"{trainer.current_epoch + 1} (Patience {self.macro.patience:+.4f} >= {evidence})"
        )
        log.info(f"macro: {reason}")
        if self.verdict == "plateau":
            self.reason, trainer.should_stop = reason, True
        elif self.on_stall:
            self.on_stall()

    def state_dict(self) -> dict[str, Any]:
        macro = self.macro or Macro()
        own = {"scores": macro.scores, "stalls": macro.stalls, "has_learned": macro.has_learned}
        return own | {"active": self.active}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.active = state_dict["active"]
        if self.macro:
            self.macro.scores, self.macro.stalls = list(state_dict["scores"]), state_dict["stalls"]
            self.macro.has_learned = state_dict.get("has_learned", False)
