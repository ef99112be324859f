"""One checkpoint, replaced whole after every epoch."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from kneeoa.errors import UserError
from kneeoa.storage import check_format, write_bytes

# Version 1 keeps the data's state under another name.
FORMAT_VERSION = 2


def read_checkpoint(path: Path, own_code: bool = False) -> dict[str, Any]:
    """With `own_code`, the run imports a user's parts anyway, and their state may be any object."""
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():  # torch reads past a wrong checksum.
                raise zipfile.BadZipFile(damaged)
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=not own_code)
    except Exception as error:  # torch raises many types on damaged files.
        raise UserError(
            f"{path} is damaged. Delete it to train this run from its start."
        ) from error
    check_format(content.get("kneeoa_format"), FORMAT_VERSION, path)
    if content["kneeoa_format"] == 1:
        content["KneeDataModule"] = content.pop("KneeData")
    return content


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own is atomic only within one file system, and swallows a PermissionError."""

    def __init__(self, own_code: bool = False):
        self.own_code = own_code

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        # Through memory, because torch.save turns a full disk into an opaque RuntimeError.
        buffer = io.BytesIO()
        torch.save({**checkpoint, "kneeoa_format": FORMAT_VERSION}, buffer)
        write_bytes(Path(path), buffer.getbuffer())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path), self.own_code)


def read_course(path: Path, own_code: bool = False) -> dict[str, Any]:
    """The history, best weights and stop reason in a checkpoint."""
    course: dict[str, Any] = read_checkpoint(path, own_code)["callbacks"]["Course"]
    return course
