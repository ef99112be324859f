"""Timing a Python process, and taking its peak memory."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# A child's peak memory starts at its parent's, so a small process stands between.
_BETWEEN = """
import resource, subprocess, sys, time
started, status = time.time(), subprocess.call([sys.executable, *sys.argv[1:]])
print("", started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="")
sys.exit(status)
"""


def timed(command: list[str], environment: dict[str, str]) -> tuple[float, str, float]:
    """Runs Python. Returns when it started, what it printed, and its peak memory in GB."""
    print("\npython", shlex.join(command), flush=True)
    arguments, env = [sys.executable, "-c", _BETWEEN, *command], {**os.environ, **environment}
    done = subprocess.run(arguments, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit("The contestant failed.")
    output, started, peak = done.stdout.rsplit(" ", 2)
    return float(started), output, int(peak) / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
