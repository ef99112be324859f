"""`kneeoa compare`."""

import argparse
from pathlib import Path

from kneeoa.cli.flags import add_out

HELP = "compare runs"


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("runs", nargs="+", type=Path, help="folders of runs or sweeps")
    add_out(command)


def run(args: argparse.Namespace) -> None:
    from kneeoa.runs.compare import compare

    compare(args.runs, args.out)
