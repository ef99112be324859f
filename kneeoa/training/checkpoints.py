"""One checkpoint, replaced whole after every epoch."""

import io
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from kneeoa.errors import UserError
from kneeoa.storage import check_format, write_bytes

FORMAT_VERSION = 1


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many types on damaged files.
        raise UserError(
            f"{path} is damaged. Delete it to train this run from its start."
        ) from error
    check_format(content.get("kneeoa_format"), FORMAT_VERSION, path)
    return content


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own is atomic only within one file system, and swallows a PermissionError."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        # Through memory, because torch.save turns a full disk into an opaque RuntimeError.
        buffer = io.BytesIO()
        torch.save({**checkpoint, "kneeoa_format": FORMAT_VERSION}, buffer)
        write_bytes(Path(path), buffer.getbuffer())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class SaveEveryEpoch(Checkpoint):
    """Lightning runs a Checkpoint after the other callbacks and the module, so all is settled."""

    def __init__(self, path: Path):
        self.path = path

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)


def read_course(path: Path) -> dict[str, Any]:
    """The history, best weights and stop reason in a checkpoint."""
    course: dict[str, Any] = read_checkpoint(path)["callbacks"]["Course"]
    return course
