"""`kneeoa.train`: overrides to finished runs. The only module that sees a DictConfig."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, Literal, overload
from unittest.mock import patch

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from kneeoa.containment import contained
from kneeoa.errors import UserError
from kneeoa.runs import overrides, ranks, sweep
from kneeoa.runs.folder import RunFolder, resume_command
from kneeoa.runs.run import execute, finished
from kneeoa.runs.settings import parse_settings
from kneeoa.runs.stored import Run, find_runs, read_config
from kneeoa.storage import CONF
from kneeoa.terminal import log, speak

# What may differ when a run resumes, perhaps on another machine.
_MOVABLE = ["data.source", "data.images", "data.external", "data.workers"]
_MOVABLE += ["trainer.accelerator", "trainer.precision", "trainer.max_time"]
_HYDRA_MAY_CALL = ["kneeoa.*", "hydra.*", "hydra_plugins.*", "optuna.*"]


def _speak() -> None:
    """Shows the progress, unless the caller's logging has a say in it."""
    if not ranks.is_first():
        speak(logging.ERROR)
    elif not (log.level or log.isEnabledFor(logging.INFO)):
        speak()


@contextmanager
def _resume_hint(folder: RunFolder) -> Iterator[None]:
    """Adds the resume command to whatever ends a run that can go on."""
    try:
        yield
    except BaseException as error:
        if folder.resumable and ranks.LAUNCHED not in os.environ and "resume=" not in str(error):
            error.add_note(f"To continue: {resume_command(folder.path)}")
        raise


def _single(content: dict[str, Any], own: Path) -> Run | None:
    # Under torchrun, each rank's clock may have named another folder.
    folder = RunFolder(ranks.from_first(lambda: own))
    try:
        settings = parse_settings(content)
        with _resume_hint(folder):
            return execute(settings, folder, fresh=True)
    except (UserError, OSError) as error:
        raise sweep.PastHydra from error
    finally:
        with suppress(OSError):
            own.rmdir()  # Hydra makes it before any check; this removes only an empty one.


def _compose_and_run(arguments: list[str]) -> Run | None:
    results: list[Run | None] = [None]

    def job(config: DictConfig) -> float | None:
        _speak()  # A launcher may run this in a new process.
        runtime = HydraConfig.get()
        own = Path(runtime.runtime.output_dir).resolve()
        content: Any = OmegaConf.to_container(config, resolve=True)
        if runtime.mode == RunMode.MULTIRUN:
            return sweep.run_job(content, RunFolder(own))
        results[0] = _single(content, own)
        return None

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors instead of printing them.
    try:
        # The caller may have a Hydra of its own.
        with (
            patch.object(sys, "argv", ["kneeoa", *arguments]),
            patch.object(GlobalHydra.instance(), "hydra", None),
        ):
            hydra.main(str(CONF), "config", execution_whitelist=_HYDRA_MAY_CALL)(job)()
    except sweep.PastHydra as carrier:
        raise carrier.__cause__ from None  # type: ignore[misc]
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).split("Config search path:")[0].strip()
        raise UserError(f"{message}\nSettings are KEY=VALUE; --help lists them.") from error
    return results[0]


def _run(arguments: list[str]) -> Run | list[Run] | None:
    try:
        run = _compose_and_run(arguments)
    except BaseException as error:
        if sweep.SweepRecorder.folder and not isinstance(error, UserError):
            error.add_note(f"To continue: {resume_command(sweep.SweepRecorder.folder)}")
        raise
    if (folder := sweep.SweepRecorder.folder) is None:
        return run
    from kneeoa.runs.compare import compare_sweep

    if failed := compare_sweep(folder):
        raise UserError(
            f"{failed} of the jobs failed. To mend a setting, start a sweep in another folder. "
            f"To try again as it is: {resume_command(folder)}"
        )
    return find_runs([folder])


def _resume(path: Path, changes: list[str]) -> Run | list[Run] | None:
    is_sweep = (path / sweep.SWEEP_FILE).exists()
    allowed = () if is_sweep else _MOVABLE
    keys = (".".join(change.lstrip("+").partition("=")[0].split(".")[:2]) for change in changes)
    if refused := [c for c, key in zip(changes, keys, strict=True) if key not in allowed]:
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
        log.info(f"{path} is finished; nothing is changed.")
        return finished(folder)
    config = read_config(folder.path)
    try:
        for change in OverridesParser.create().parse_overrides(overrides.checked(changes)):
            *groups, name = change.key_or_group.split(".")
            reduce(getitem, groups, config)[name] = change.value()
    except (HydraException, KeyError, TypeError) as error:
        raise UserError(f"{' '.join(changes)} does not fit the stored settings: {error}") from error
    settings = parse_settings(config)
    with _resume_hint(folder):
        return execute(settings, folder, fresh=False)


@overload
def train(first: Literal["-m", "--multirun"], /, *arguments: str) -> list[Run]: ...  # type: ignore[overload-overlap]
@overload
def train(*arguments: str) -> Run: ...
def train(*arguments: str) -> Run | list[Run] | None:
    """Does what `kneeoa train` does with these arguments, such as `"task=3class"`.

    Returns the finished run, or the runs of a sweep. Under torchrun, only the first rank gets it.
    """
    resumed = [item for item in arguments if item.startswith("resume=") and item != "resume=null"]
    sweep.SweepRecorder.folder = None
    with contained():
        _speak()
        # oneDNN's default of 1024 is too few for DenseNet's training and validation shapes.
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(name, "4096")
        if not resumed:
            return _run(overrides.checked([*arguments]))
        path = Path(resumed[0].removeprefix("resume=").strip("'\"")).expanduser().resolve()
        return _resume(path, [item for item in arguments if item not in (resumed[0], "-m")])
