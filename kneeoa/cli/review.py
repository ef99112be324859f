"""`kneeoa review`."""

import argparse
from pathlib import Path

from kneeoa.cli.flags import add_ignored_tags, add_model
from kneeoa.errors import UserError

HELP = "grade knees yourself, in the browser"


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("paths", nargs="*", type=Path, help="image files and folders")
    add("--labels", type=Path, default=Path("labels.csv"), help="default: labels.csv")
    add("--reader", default="", metavar="NAME", help="who reads; a second reader gets own columns")
    add("--no-browser", action="store_true", help="only print the link")
    add("--port", type=int, default=0, help="default: any free one")
    add_model(command)
    add_ignored_tags(command)


def run(args: argparse.Namespace) -> None:
    from kneeoa.review.server import serve

    if args.port not in range(2**16):
        raise UserError("Give --port a number up to 65535.")
    serve(
        args.paths,
        args.labels,
        lambda link: print(
            f"{link}\nEach answer is saved in {args.labels}. Ctrl-C ends.", flush=True
        ),
        reader=args.reader,
        model=args.model,
        device=args.device,
        ignored=args.ignore_tags,
        port=args.port,
        browser=not args.no_browser,
    )
