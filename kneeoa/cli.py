"""The `kneeoa` command. Each subcommand imports only what it needs."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from kneeoa.data.options import Options, SourceOptions, SplitOptions
from kneeoa.errors import UserError
from kneeoa.terminal import log, speak

Kind = TypeVar("Kind", bound=Options)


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


def _options(args: argparse.Namespace, kind: type[Kind]) -> Kind:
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
    names = "|".join([*SourceOptions.model_fields, *SplitOptions.model_fields])
    return re.sub(rf"(?<!\S)data\.({names})\b", lambda m: f"--{m[1].replace('_', '-')}", message)


def _audit(args: argparse.Namespace) -> int:
    from kneeoa.evaluation.audit_report import audit_source

    options = _options(args, SourceOptions), _options(args, SplitOptions)
    audit_source(args.data, *options, args.out)
    return 0


def _predict(args: argparse.Namespace) -> int:
    from kneeoa.inference.predict import predict

    predict(args.paths, args.model, args.task, args.device, args.out)
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    from kneeoa.evaluation.evaluate import evaluate
    from kneeoa.evaluation.report_options import ReportOptions
    from kneeoa.inference.grader import Grader

    source = _options(args, SourceOptions)
    report = ReportOptions(subgroups=args.subgroup, second_reader=args.second_reader)
    grader = Grader(*args.model, task=args.task, device=args.device)
    evaluate(args.data, source, grader, args.model, args.split, report, args.out)
    return 0


def _compare(args: argparse.Namespace) -> int:
    from kneeoa.evaluation.compare import compare

    compare(args.runs, args.out)
    return 0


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

    for command in (audit, evaluate):
        command.add_argument("data", help="a folder or a label table")
        _add_options(command, SourceOptions, "reading the data")
    _add_options(audit, SplitOptions, "splitting the data")
    predict.add_argument("paths", nargs="+", type=Path, help="image files and folders")
    compare.add_argument("runs", nargs="+", type=Path, help="folders of runs or sweeps")
    for command in (predict, evaluate):
        text = "a run's model/ folder; repeat it for an ensemble"
        command.add_argument("--model", action="append", required=True, type=Path, help=text)
        command.add_argument("--task", help="the model's task, or a coarser one")
        command.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    text = "the split to score (default: test, or everything if the data has no splits)"
    evaluate.add_argument("--split", choices=["train", "val", "test", "all"], help=text)
    evaluate.add_argument("--subgroup", action="append", default=[], help="a column to report by")
    evaluate.add_argument("--second-reader", help="the column of a second reader's grades")
    for command, default in ((audit, "audit"), (predict, "grades.csv")):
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
            from kneeoa.training import entry

            return entry.main(arguments[1:])
        args = _parser().parse_args(arguments)
        return int(args.run(args))
    except (UserError, OSError) as error:
        message = "\n".join([f"Error: {error}", *getattr(error, "__notes__", [])])
        log.error(message if training else _as_flags(message))
        return 1
    except KeyboardInterrupt:
        log.error("Interrupted.")
        return 130
