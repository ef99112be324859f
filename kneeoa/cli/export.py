"""`kneeoa export`."""

import argparse
import json
from pathlib import Path

from kneeoa.cli.flags import add_out
from kneeoa.errors import UserError

HELP = "write a model as ONNX"


def add_arguments(command: argparse.ArgumentParser) -> None:
    text = "a run's model/ folder (default: the shipped model)"
    command.add_argument("model", nargs="?", default=Path("kneeoa"), type=Path, help=text)
    command.add_argument("--task", help="the model's task, or a coarser one")
    add_out(command, "model.onnx")


def run(args: argparse.Namespace) -> None:
    from kneeoa.outputs import OutputFile

    if args.out.suffix != ".onnx":
        raise UserError(f"Give --out a file name that ends in .onnx, not {args.out}.")
    output = OutputFile(args.out)
    from kneeoa.inference.export import export

    with output.writing() as staged:
        notes = export(args.model, args.task, staged)
    classes = ", ".join(json.loads(notes["classes"]))
    print(f"{args.out}\n  image: {notes['input']}\n  probabilities: {classes}")
