"""`kneeoa train`: the only module that sees a DictConfig."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from kneeoa.errors import UserError
from kneeoa.runs import overrides, ranks, sweep
from kneeoa.runs.folder import RunFolder, resume_command
from kneeoa.runs.interruption import Interrupted, interruptible
from kneeoa.runs.run import train
from kneeoa.runs.settings import parse_settings
from kneeoa.runs.stored import read_config
from kneeoa.storage import CONF, read_json
from kneeoa.terminal import log, speak

# What may differ when a run resumes, perhaps on another machine.
_MOVABLE = (
    "data.source",
    "data.images",
    "data.workers",
    "trainer.accelerator",
    "trainer.precision",
)


class _PastHydra(BaseException):
    """Carries an error out of a job. Hydra would put a message of its own before an Exception."""


def _speak() -> None:
    speak(logging.INFO if ranks.is_first() else logging.ERROR)


@contextmanager
def _resume_hint(folder: RunFolder) -> Iterator[None]:
    """Adds the resume command to whatever ends a run that can go on."""
    try:
        yield
    except BaseException as error:
        if folder.resumable and ranks.LAUNCHED not in os.environ and "resume=" not in str(error):
            error.add_note(f"To continue: {resume_command(folder.path)}")
        raise


def _job(config: DictConfig) -> float | None:
    _speak()  # A launcher may run this in a new process.
    runtime = HydraConfig.get()
    own = Path(runtime.runtime.output_dir).resolve()
    content: Any = OmegaConf.to_container(config, resolve=True)
    if runtime.mode == RunMode.MULTIRUN:
        return sweep.run_job(content, RunFolder(own))
    # Under torchrun, each rank's clock may have named another folder.
    folder = RunFolder(ranks.from_first(lambda: own))
    try:
        settings = parse_settings(content)
        with _resume_hint(folder):
            train(settings, folder, fresh=True)
    except (UserError, OSError) as error:
        raise _PastHydra from error
    finally:
        with suppress(OSError):
            own.rmdir()  # Hydra makes it before any check; this removes only an empty one.
    return None


def _compose_and_run(arguments: list[str]) -> None:
    argv, full = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    # With this, Hydra raises errors instead of printing them with a trace.
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = [argv[0], *arguments], "1"
    try:
        hydra.main(str(CONF), "config")(_job)()
    except _PastHydra as carrier:
        raise carrier.__cause__ from None  # type: ignore[misc]
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).split("Config search path:")[0].strip()
        raise UserError(f"{message}\nSettings are KEY=VALUE; --help lists them.") from error
    finally:
        sys.argv = argv
        if full is None:
            del os.environ["HYDRA_FULL_ERROR"]


def _run(arguments: list[str]) -> int:
    try:
        _compose_and_run(arguments)
    except BaseException as error:
        if sweep.SweepRecorder.folder and not isinstance(error, UserError):
            error.add_note(f"To continue: {resume_command(sweep.SweepRecorder.folder)}")
        raise
    if (folder := sweep.SweepRecorder.folder) is None:
        return 0
    from kneeoa.runs.compare import compare

    if failed := compare([folder], folder / "comparison"):
        raise UserError(f"{failed} of the jobs failed. To try again: {resume_command(folder)}")
    return 0


def _resume(path: Path, changes: list[str]) -> int:
    is_sweep = (path / sweep.SWEEP_FILE).exists()
    allowed = () if is_sweep else _MOVABLE
    if refused := [change for change in changes if change.partition("=")[0] not in allowed]:
        raise UserError(
            f"resume= keeps the stored settings, so it cannot take {' '.join(refused)}. Only a "
            f"single run's {', '.join(_MOVABLE)} may change; for anything else, start a new run."
        )
    if is_sweep:
        return _run(sweep.restore_command(path))
    folder = RunFolder(path)
    if not folder.config.exists():
        raise UserError(f"{path} holds no run to resume. Check the path, or start a new run.")
    if folder.metrics.exists():
        from kneeoa.runs.finish import print_summary

        log.info(f"{path} is finished; nothing is changed.")
        print_summary(metrics := read_json(folder.metrics), folder)
        return int(metrics["diverged"])
    config = read_config(folder.path)
    for key, _, value in (change.partition("=") for change in changes):
        group, name = key.split(".")
        config[group][name] = value
    settings = parse_settings(config)
    with _resume_hint(folder):
        train(settings, folder, fresh=False)
    return 0


def main(arguments: list[str]) -> int:
    _speak()
    sweep.SweepRecorder.folder = None
    resumed = [item for item in arguments if item.startswith("resume=") and item != "resume=null"]
    try:
        with interruptible():
            if not resumed:
                return _run(overrides.checked(arguments))
            path = Path(resumed[0].removeprefix("resume=").strip("'\"")).expanduser().resolve()
            return _resume(path, [item for item in arguments if item not in (resumed[0], "-m")])
    except Interrupted as stop:
        notes = getattr(stop.__cause__, "__notes__", [])
        if ranks.LAUNCHED not in os.environ:
            log.error("\n".join(["\nInterrupted.", *notes]))
        return 128 + stop.number
