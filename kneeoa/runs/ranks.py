"""Several processes: starting them with torchrun, and agreeing among them."""

import os
import subprocess
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from kneeoa.errors import UserError

# Set for the ranks that `launch` starts. Their parent holds the folder and writes the results.
LAUNCHED = "KNEEOA_LAUNCHED"


def count() -> int:
    """How many processes torchrun started; 1 outside it."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def is_first() -> bool:
    return count() == 1 or os.environ["RANK"] == "0"


def join() -> None:
    """Connects the ranks. Lightning then uses the same group."""
    import torch

    if count() > 1 and not torch.distributed.is_initialized():
        local = int(os.environ["LOCAL_RANK"])
        on_gpu = int(os.environ["LOCAL_WORLD_SIZE"]) <= torch.cuda.device_count()
        if on_gpu:
            torch.cuda.set_device(local)
        backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
        # The others wait while the first rank decodes the data, which can take long.
        torch.distributed.init_process_group(backend, timeout=timedelta(hours=6))


def from_first[Result](work: Callable[[], Result]) -> Result:
    """Runs `work` on the first rank, and gives every rank its result or its UserError."""
    if count() == 1:
        return work()
    from torch import distributed

    join()
    outcome: list[Any] = [None]
    if is_first():
        try:
            outcome = [work()]
        except UserError as error:
            outcome = [error]
    distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    result: Result = outcome[0]
    return result


def launch(run: Path, processes: int, told: dict[str, str]) -> int:
    """Trains the prepared run in `processes` ranks on this node, and returns their status."""
    from kneeoa.parallel import usable_cores

    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", "kneeoa", "train", f"resume={run}"]
    threads = str(max(1, usable_cores() // processes))
    environment = {"OMP_NUM_THREADS": threads, **os.environ, **told, LAUNCHED: str(os.getpid())}
    with subprocess.Popen(command, env=environment) as process:
        try:
            return process.wait()
        finally:
            process.terminate()
