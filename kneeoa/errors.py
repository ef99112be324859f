"""Errors that the user can mend."""

from collections.abc import Sequence


class UserError(Exception):
    """A fault in the input or the settings. The message names the cause and the fix."""


def listing(items: Sequence[object], most: int | None = 20) -> str:
    """Indented lines for a message, cut after `most` items."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(lines) < len(items):
        lines.append(f"\n  ... and {len(items) - len(lines)} more")
    return "".join(lines)


def one_line(error: BaseException) -> str:
    """Another program's error, short enough to stand inside a message."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
