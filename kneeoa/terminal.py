"""What the commands show: messages and progress on stderr, tables on stdout."""

import logging
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from tqdm import tqdm

log = logging.getLogger("kneeoa")


class _AboveProgress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


def speak(level: int = logging.INFO) -> None:
    """Shows kneeoa's messages, and hides library warnings unless PYTHONWARNINGS asks for them."""
    log.handlers, log.propagate = [_AboveProgress()], False
    log.setLevel(level)
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
        logging.getLogger("pydicom").setLevel(logging.CRITICAL)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


def progress(label: str, total: int, items: Iterable[Any] | None = None) -> Any:
    """A bar with a total and the time left. Into a log file it draws twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        items,
        label,
        total,
        leave=False,
        unit="image",
        mininterval=interval,
        maxinterval=60,
        delay=min(interval, 5),
        dynamic_ncols=True,
        disable=not log.isEnabledFor(logging.INFO),
    )


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*map(str, row))
    width = None if sys.stdout.isatty() else 400
    print(f"\n{title}".rstrip())
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
