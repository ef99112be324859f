"""A run's folder: what is where, and who may write to it."""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from kneeoa.data.splits import SPLITS_FILE
from kneeoa.errors import UserError
from kneeoa.runs import stored
from kneeoa.runs.settings import Settings, parse_settings
from kneeoa.storage import PARTIAL, private_folder, write_json, write_text


def resume_command(path: Path) -> str:
    return f"kneeoa train {shlex.quote(f'resume={path}')}"


@dataclass(frozen=True)
class RunFolder:
    """config.yaml is written first and metrics.json last: they mark a run as begun and finished."""

    path: Path

    @property
    def config(self) -> Path:
        return self.path / stored.CONFIG_FILE

    @property
    def history(self) -> Path:
        return self.path / stored.HISTORY_FILE

    @property
    def metrics(self) -> Path:
        return self.path / stored.METRICS_FILE

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def inherited(self) -> Path:
        """What the initial model had seen. That model may be gone when the run finishes."""
        return self.path / "checkpoints" / "inherited"

    @property
    def divergence(self) -> Path:
        """Carries the message of a NaN loss from the training processes to their parent."""
        return self.path / "checkpoints" / "diverged.txt"

    @property
    def resumable(self) -> bool:
        return self.config.exists() and not self.metrics.exists() and not self.divergence.exists()

    def _contents(self) -> list[Path]:
        """All but hidden files and logs, which a launcher or a shell may have put here."""
        found = self.path.iterdir() if self.path.exists() else []
        return [child for child in found if child.name[0] != "." and child.suffix != ".log"]

    def require_unused(self) -> None:
        if self.resumable:
            raise UserError(
                f"{self.path} holds an unfinished run. Name another hydra.run.dir, or continue "
                f"it with: {resume_command(self.path)}"
            )
        if self._contents() or (self.path / ".git").exists():
            what = "a finished run" if self.metrics.exists() else "other files"
            raise UserError(f"{self.path} already holds {what}. Name another hydra.run.dir.")

    @contextmanager
    def claimed(self, role: str) -> Iterator[None]:
        """Keeps other processes out, and clears what a killed one left half written."""
        private_folder(self.path)
        lock = FileLock(self.path / f".{role}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another process is training in {self.path}.") from None
        try:
            for partial in self.path.rglob(f".*{PARTIAL}"):
                partial.unlink()
            yield
        finally:
            lock.release()

    def discard(self) -> None:
        """Removes what a run that was refused before training has written."""
        for name in (stored.CONFIG_FILE, stored.RECORD_FILE, SPLITS_FILE):
            (self.path / name).unlink(missing_ok=True)
        shutil.rmtree(self.checkpoint.parent, ignore_errors=True)
        if all(child.name in (".gitignore", ".run.lock") for child in self.path.iterdir()):
            shutil.rmtree(self.path, ignore_errors=True)

    def write_config(self, settings: Settings) -> None:
        content = settings.model_dump(mode="json")
        write_text(self.config, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))

    def read_settings(self) -> Settings:
        return parse_settings(stored.read_config(self.path))

    def write_record(self, record: dict[str, Any]) -> None:
        write_json(
            self.path / stored.RECORD_FILE, {"format_version": stored.FORMAT_VERSION, **record}
        )
