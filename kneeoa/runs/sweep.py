"""Multirun sweeps: jobs that fail alone, and a record from which the sweep resumes."""

import gc
import itertools
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback

from kneeoa.containment import contained
from kneeoa.errors import UserError
from kneeoa.runs import ranks
from kneeoa.runs.folder import RunFolder, resume_command
from kneeoa.runs.job import still_matches
from kneeoa.runs.overrides import quoted
from kneeoa.runs.run import execute, finished
from kneeoa.runs.settings import parse_settings
from kneeoa.runs.stored import FAILURE_FILE, SUPERSEDED, Run
from kneeoa.storage import check_format, private_folder, read_json, write_json
from kneeoa.terminal import log

# Versions 1 and 2 were written when the plain recipe was the default.
FORMAT_VERSION = 3
SWEEP_FILE = "sweep.json"
_WORST_QWK = -1.0


class PastHydra(BaseException):
    """Carries an error out. Hydra would rewrite a job's Exception, and swallow a callback's."""


def _require_unused(path: Path) -> None:
    if ranks.count() > 1:
        raise UserError("torchrun cannot run a sweep. Use: kneeoa train -m trainer=ddp ...")
    if (path / SWEEP_FILE).exists():
        raise UserError(
            f"{path} already holds a sweep. Name another hydra.sweep.dir, or continue it with: "
            f"{resume_command(path)}"
        )
    try:
        RunFolder(path).require_unused()
    except UserError as error:
        raise UserError(str(error).replace("hydra.run.dir", "hydra.sweep.dir")) from None


class SweepRecorder(Callback):
    """Claims the sweep's folder and notes its command. Hydra builds it, so its state is shared."""

    folder: ClassVar[Path | None] = None

    def on_multirun_start(self, config: Any, **kwargs: Any) -> None:
        path = Path(config.hydra.sweep.dir).resolve()
        if path == SweepRecorder.folder:
            return
        try:
            _require_unused(path)
        except UserError as error:
            raise PastHydra from error
        command = {"arguments": sys.argv[1:], "directory": str(Path.cwd())}
        command |= {"KNEEOA_DATA": os.environ.get("KNEEOA_DATA")}  # type: ignore[dict-item]
        write_json(private_folder(path) / SWEEP_FILE, {"format_version": FORMAT_VERSION, **command})
        SweepRecorder.folder = path


def _in_plain_recipe(argument: str) -> str:
    chooses = argument.lstrip("+").startswith("experiment=")
    return re.sub(r"\b(fast|search)\b", r"plain_\1", argument) if chooses else argument


def restore_command(path: Path) -> list[str]:
    """Returns to the sweep's directory and data, and gives the arguments that run it again."""
    record = read_json(path / SWEEP_FILE)
    check_format(record.get("format_version"), FORMAT_VERSION, path)
    if Path(record["directory"]).is_dir():
        os.chdir(record["directory"])
    os.environ.pop("KNEEOA_DATA", None)
    if record["KNEEOA_DATA"] is not None:
        os.environ["KNEEOA_DATA"] = record["KNEEOA_DATA"]
    SweepRecorder.folder = path
    others = [item for item in record["arguments"] if not item.startswith("hydra.sweep.dir=")]
    if record["format_version"] < 3:
        others = [*map(_in_plain_recipe, others), "recipe=plain"]
    if record["format_version"] == 1:  # Its jobs keep the stopping rule that they began with.
        others.append("stopping.macro.window=null")
    return [*others, f"hydra.sweep.dir={quoted(str(path))}"]


def _set_aside(folder: RunFolder) -> None:
    names = (f"{folder.path.name}{SUPERSEDED}{number}" for number in itertools.count(1))
    aside = next(path for path in map(folder.path.with_name, names) if not path.exists())
    log.info(f"The config, data or code of {folder.path} has changed: it moves to {aside.name}.")
    folder.path.rename(aside)


def _run_or_skip(config: dict[str, Any], folder: RunFolder) -> Run | None:
    settings = parse_settings(config)
    if folder.config.exists() and not still_matches(settings, folder):
        _set_aside(folder)
    if not folder.metrics.exists():
        begun = folder.config.exists()
        return execute(folder.read_settings() if begun else settings, folder, not begun)
    log.info(f"{folder.path} is finished: skipped.")
    return finished(folder)


def run_job(config: dict[str, Any], folder: RunFolder) -> float:
    """Returns the validation QWK, for a sweeper to maximise; the worst there is on failure."""
    log.info(f"\nJob {folder.path.name}")
    (folder.path / FAILURE_FILE).unlink(missing_ok=True)
    try:
        with contained():
            run = _run_or_skip(config, folder)
    except Exception as error:
        expected = isinstance(error, UserError | OSError)
        log.error(f"Job {folder.path.name} failed: {error if expected else traceback.format_exc()}")
        write_json(
            private_folder(folder.path) / FAILURE_FILE, {"error": str(error), "config": config}
        )
        return _WORST_QWK
    finally:
        gc.collect()
    assert run is not None
    log.info(f"Job {folder.path.name}: validation QWK {run.metrics['val']['qwk']:.3f}")
    return float(run.metrics["val"]["qwk"])
