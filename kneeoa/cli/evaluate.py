"""`kneeoa evaluate`."""

import argparse

from kneeoa.cli.flags import add_grading, add_options, add_out, given_grading, given_options
from kneeoa.data.options import SourceOptions

HELP = "score models on labelled data"


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", help="a folder or a label table")
    add_options(command, SourceOptions, "reading the data")
    add_grading(command)
    text = "the split to score (default: test, or everything if the data has no splits)"
    command.add_argument("--split", choices=["train", "val", "test", "all"], help=text)
    command.add_argument("--subgroup", action="append", default=[], help="a column to report by")
    command.add_argument("--second-reader", help="the column of a second reader's grades")
    text = "also count the grades that a marker, text, a border, JPEG, a tilt or mirroring changes"
    command.add_argument("--stress", action="store_true", help=text)
    text = "leave out the images and patients that a model has learned from, instead of refusing"
    command.add_argument("--unseen-only", action="store_true", help=text)
    add_out(command)


def run(args: argparse.Namespace) -> None:
    from kneeoa.reports.scores import print_metrics
    from kneeoa.runs.evaluate import evaluate

    metrics = evaluate(
        args.data,
        args.model,
        args.out,
        args.split,
        subgroups=args.subgroup,
        second_reader=args.second_reader,
        stress=args.stress,
        unseen_only=args.unseen_only,
        **given_grading(args),
        **given_options(args, SourceOptions),
    ).metrics
    print_metrics(metrics)
    separation = f"Patient separation is {metrics['data']['patient_separation']}."
    print("", *metrics["notices"], separation, f"Files: {args.out}", sep="\n")
