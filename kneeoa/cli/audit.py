"""`kneeoa audit`."""

import argparse
from functools import partial

from kneeoa.cli.flags import add_options, add_out, given_options
from kneeoa.data.options import SourceOptions, SplitOptions
from kneeoa.errors import UserError
from kneeoa.terminal import print_table
from kneeoa.validation import validated

HELP = "check labelled data; status 1 means unfit to train"


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", nargs="+", help="folders or label tables, to be used together")
    add_options(command, SourceOptions, "reading the data")
    add_options(command, SplitOptions, "splitting the data")
    choices, text = ["auto", "locate", "joint", "whole"], "as data.framing in training"
    command.add_argument("--framing", default="auto", choices=choices, help=text)
    add_out(command, "audit")


def run(args: argparse.Namespace) -> None:
    from kneeoa.data.counts import count_table, describe_data
    from kneeoa.data.records import SPLITS
    from kneeoa.reports.audit import audit

    found = audit(
        args.data if args.data[1:] else args.data[0],
        validated(SourceOptions, given_options(args, SourceOptions), "data"),
        validated(SplitOptions, given_options(args, SplitOptions), "data"),
        args.framing,
        args.out,
        partial(print, flush=True),
    )
    data = describe_data(found.dataset.collection)
    origin = "generated, as training would" if found.dataset.generated else "as given"
    print_table(f"Splits ({origin})", *count_table(data))
    print(f"\nPatient separation is {data['patient_separation']}.\n")
    for finding in found.findings:
        print(finding.text(20 if finding.fix else 5) if finding.items else f"{finding.title}: 0")
    for split in SPLITS:
        grades = data["splits"].get(split, {}).get("grades", {})
        if absent := [name for name, count in grades.items() if not count]:
            print(f"The {split} split has no {', '.join(absent)}.")
    print("", *(f"{what}: {path}" for what, path in found.files.items()), sep="\n", flush=True)
    if faults := [one.title.lower() for one in found.findings if one.items and one.fix]:
        raise UserError(f"The data is unfit to train on: {'; '.join(faults)}.")
    found.dataset.require_usable_splits()
    print("The data is fit to train on.")
