"""The `kneeoa` command: a file a subcommand, each of which imports its work only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence

from kneeoa.cli import adapt, audit, compare, evaluate, export, predict, review, train
from kneeoa.cli.flags import as_flags
from kneeoa.errors import UserError
from kneeoa.runs.interruption import Interrupted, interruptible
from kneeoa.runs.ranks import LAUNCHED
from kneeoa.terminal import log, speak

_COMMANDS = (predict, review, adapt, audit, evaluate, compare, export)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kneeoa", description="Grades knee osteoarthritis, KL 0-4.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("train", help=train.HELP)
    for module in _COMMANDS:
        command = commands.add_parser(module.__name__.rpartition(".")[2], help=module.HELP)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def _with_notes(message: str, error: BaseException | None) -> str:
    return "\n".join([message, *getattr(error, "__notes__", [])])


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    training = arguments[:1] == ["train"]
    speak()
    try:
        with interruptible():
            if training:
                train.run(arguments[1:])
            else:
                args = _parser().parse_args(arguments)
                args.run(args)
        return 0
    except (UserError, OSError) as error:
        message = _with_notes(f"Error: {error}", error)
        log.error(message if training else as_flags(message))
        return 1
    except Interrupted as stop:
        if LAUNCHED not in os.environ:  # Their parent says it.
            log.error(_with_notes("\nInterrupted.", stop.__cause__))
        return 128 + stop.number
    except KeyboardInterrupt as stop:
        log.error(_with_notes("Interrupted.", stop))
        return 130
