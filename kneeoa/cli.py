"""The `kneeoa` command. Each subcommand imports only what it needs."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from kneeoa.data.options import Options, SourceOptions, SplitOptions
from kneeoa.errors import UserError
from kneeoa.terminal import log, speak

if TYPE_CHECKING:
    from kneeoa.inference.grader import Grader


def _add_options(parser: argparse.ArgumentParser, kind: type[Options], title: str) -> None:
    group = parser.add_argument_group(title)
    for name, field in kind.model_fields.items():
        text = (field.description or "").replace("%", "%%")
        how: dict[str, Any] = {"metavar": "X"}
        if isinstance(field.default, list):
            how["action"] = "append"
        elif field.default is False:
            how |= {"nargs": "?", "const": True}
        group.add_argument(f"--{name.replace('_', '-')}", help=text, **how)


def _options[Kind: Options](args: argparse.Namespace, kind: type[Kind]) -> Kind:
    given = {
        name: value for name in kind.model_fields if (value := getattr(args, name)) is not None
    }
    try:
        return kind(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        key = f"data.{fault['loc'][0]}: " if fault["loc"] else ""
        raise UserError(key + fault["msg"].removeprefix("Value error, ")) from None


def _as_flags(message: str) -> str:
    """Messages name options as training takes them; the other commands take flags."""
    names = "|".join([*SourceOptions.model_fields, *SplitOptions.model_fields, "framing"])
    return re.sub(rf"(?<!\S)data\.({names})\b", lambda m: f"--{m[1].replace('_', '-')}", message)


def _audit(args: argparse.Namespace) -> int:
    from kneeoa.reports.audit import audit_source

    options = _options(args, SourceOptions), _options(args, SplitOptions)
    audit_source(args.data, *options, args.framing, args.out)
    return 0


def _grader(args: argparse.Namespace) -> Grader:
    from kneeoa.inference.grader import Grader

    names = ("task", "device", "precision", "locate", "mirror")
    return Grader(*args.model, **{name: getattr(args, name) for name in names})


def _predict(args: argparse.Namespace) -> int:
    from kneeoa.inference.predict import predict

    predict(args.paths, partial(_grader, args), args.out, args.heatmaps)
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    from kneeoa.evaluation.report_options import ReportOptions
    from kneeoa.runs.evaluate import evaluate

    source = _options(args, SourceOptions)
    report = ReportOptions(subgroups=args.subgroup, second_reader=args.second_reader)
    evaluate(args.data, source, _grader(args), args.split, report, args.out)
    return 0


def _export(args: argparse.Namespace) -> int:
    from kneeoa.inference.export import export

    export(args.model, args.task, args.out)
    return 0


def _compare(args: argparse.Namespace) -> int:
    from kneeoa.runs.compare import compare

    compare(args.runs, args.out)
    return 0


def _add_grading(command: argparse.ArgumentParser) -> None:
    add, switch = command.add_argument_group("grading").add_argument, argparse.BooleanOptionalAction
    text = "a run's model/ folder; repeat it for an ensemble (default: the shipped model)"
    add("--model", action="append", default=[], type=Path, help=text)
    add("--task", help="the model's task, or a coarser one")
    add("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    text = "bf16 and int8 are faster, and move probabilities slightly"
    add("--precision", default="fp32", choices=["fp32", "bf16", "int8"], help=text)
    add("--locate", action=switch, help="find and frame the knees first (default: as the model)")
    add("--mirror", action=switch, help="grade the mirror image too (default: as the model)")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kneeoa", description="Grades knee osteoarthritis, KL 0-4.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("train", help="train a model; takes Hydra overrides, such as task=3class")

    audit = commands.add_parser("audit", help="check labelled data; status 1 means unfit to train")
    audit.set_defaults(run=_audit)
    predict = commands.add_parser("predict", help="grade images")
    predict.set_defaults(run=_predict)
    evaluate = commands.add_parser("evaluate", help="score models on labelled data")
    evaluate.set_defaults(run=_evaluate)
    compare = commands.add_parser("compare", help="compare runs")
    compare.set_defaults(run=_compare)
    export = commands.add_parser("export", help="write a model as ONNX")
    export.set_defaults(run=_export)

    for command in (audit, evaluate):
        command.add_argument("data", help="a folder or a label table")
        _add_options(command, SourceOptions, "reading the data")
    _add_options(audit, SplitOptions, "splitting the data")
    predict.add_argument("paths", nargs="+", type=Path, help="image files and folders")
    predict.add_argument("--heatmaps", type=Path, metavar="DIR", help="write a picture a knee")
    text = "as data.framing in training"
    audit.add_argument(
        "--framing", default="auto", choices=["auto", "locate", "joint", "whole"], help=text
    )
    text = "a run's model/ folder (default: the shipped model)"
    export.add_argument("model", nargs="?", default=Path("kneeoa"), type=Path, help=text)
    export.add_argument("--task", help="the model's task, or a coarser one")
    compare.add_argument("runs", nargs="+", type=Path, help="folders of runs or sweeps")
    for command in (predict, evaluate):
        _add_grading(command)
    text = "the split to score (default: test, or everything if the data has no splits)"
    evaluate.add_argument("--split", choices=["train", "val", "test", "all"], help=text)
    evaluate.add_argument("--subgroup", action="append", default=[], help="a column to report by")
    evaluate.add_argument("--second-reader", help="the column of a second reader's grades")
    for command, default in ((audit, "audit"), (predict, "grades.csv"), (export, "model.onnx")):
        command.add_argument("--out", type=Path, default=Path(default), help=f"default: {default}")
    for command in (evaluate, compare):
        command.add_argument("--out", type=Path, required=True, help="a folder for the results")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    training = arguments[:1] == ["train"]
    speak()
    # oneDNN's default of 1024 is too few for DenseNet's training and validation shapes.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "4096")
    try:
        if training:
            from kneeoa.runs import entry

            return entry.main(arguments[1:])
        args = _parser().parse_args(arguments)
        return int(args.run(args))
    except (UserError, OSError) as error:
        message = "\n".join([f"Error: {error}", *getattr(error, "__notes__", [])])
        log.error(message if training else _as_flags(message))
        return 1
    except KeyboardInterrupt as stop:
        log.error("\n".join(["Interrupted.", *getattr(stop, "__notes__", [])]))
        return 130
