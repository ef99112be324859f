"""One run, new or resumed: prepare, fit, finish."""

import gc
import os
from contextlib import ExitStack

from kneeoa.errors import UserError
from kneeoa.runs import ranks
from kneeoa.runs.folder import RunFolder
from kneeoa.runs.job import Job, prepare
from kneeoa.runs.settings import Settings
from kneeoa.runs.stored import Run, read_run
from kneeoa.runs.time_limit import STARTED, TimeLimit
from kneeoa.storage import write_text


def _fit(job: Job, folder: RunFolder) -> None:
    from kneeoa.training.checkpoints import read_course
    from kneeoa.training.module import Diverged

    own_code = job.settings.has_own_parts
    if folder.checkpoint.exists() and read_course(folder.checkpoint, own_code)["finished"]:
        return
    devices = int(job.settings.trainer.devices)
    if devices > 1 and ranks.count() == 1:
        if status := ranks.launch(folder.path, devices, {STARTED: str(job.limit.started)}):
            raise UserError(f"The training processes ended with status {status}; see above.")
        return
    try:
        job.training.fit(job.network, job.data.own, folder, job.tracking.loggers(), job.limit)
    except Diverged as error:
        if ranks.is_first():
            write_text(folder.divergence, str(error))
    gc.collect()  # The Trainer is a reference cycle that holds the optimiser's state.


def finished(folder: RunFolder) -> Run:
    if (run := read_run(folder.path)).failure:
        raise UserError(f"{run.failure} The best weights until then are in {folder.model}.")
    return run


def execute(settings: Settings, folder: RunFolder, fresh: bool) -> Run | None:
    """Returns None in a process that only helps to train."""
    helper, limit = ranks.LAUNCHED in os.environ, TimeLimit(settings)
    with ExitStack() as stack:
        jobs: list[Job] = []

        def begin() -> None:
            if helper:
                stack.enter_context(folder.claimed("ranks"))
                return
            if fresh:
                folder.require_unused()
            stack.enter_context(folder.claimed("run"))
            if fresh:
                folder.require_unused()  # Another run may have taken it before the lock did.
                folder.write_config(settings)
            folder.divergence.unlink(missing_ok=True)
            try:
                jobs.append(prepare(settings, folder, limit, record_it=True))
            except UserError:
                if fresh:
                    folder.discard()
                raise

        ranks.from_first(begin)
        job = jobs[0] if jobs else prepare(folder.read_settings(), folder, limit, False)
        stack.enter_context(job.tracking.closing())
        _fit(job, folder)
        if not jobs:
            return None
        from kneeoa.runs.finish import finish

        diverged = folder.divergence.read_text() if folder.divergence.exists() else ""
        if not folder.checkpoint.exists():
            raise UserError(f"{diverged} No epoch had finished, so there are no weights to keep.")
        job.tracking.log_scores(finish(job, folder, diverged))
        return finished(folder)
