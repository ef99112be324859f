"""`kneeoa adapt`."""

import argparse
import shlex

from kneeoa.cli.flags import add_model, add_options, add_out, given_options
from kneeoa.data.options import SourceOptions

HELP = "fit a model to your films and reader, from 50 labelled knees"


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", help="a folder or a label table")
    add_model(command)
    add_out(command)
    add_options(command, SourceOptions, "reading the data")


def run(args: argparse.Namespace) -> None:
    from kneeoa.reports.scores import adaptation_table
    from kneeoa.runs.adapt import adapt
    from kneeoa.terminal import print_table

    options = given_options(args, SourceOptions)
    report = adapt(args.data, args.out, args.model, device=args.device, **options).report
    if report["scores"]:
        title = f"{report['knees']} knees, each held out with its patient [95% intervals]"
        print_table(title, *adaptation_table(report))
    use = f"Grade with: kneeoa predict PATH --model {shlex.quote(str(args.out))}"
    print("", *report["notices"], report["verdict"], use, sep="\n")
