"""Leaving the caller's process as it was, whatever kneeoa and its libraries change meanwhile."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path


@contextmanager
def log_level(level: int, *names: str) -> Iterator[None]:
    with ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


@contextmanager
def same_environment() -> Iterator[None]:
    """Undoes changes only. `patch.dict` empties the environment first, which threads would see."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before:
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


def _torch_flags() -> tuple[bool, bool, bool]:
    if (torch := sys.modules.get("torch")) is None:
        return False, False, False
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warn_only, torch.backends.cudnn.benchmark


def _restore_torch(flags: tuple[bool, bool, bool]) -> None:
    if _torch_flags() != flags:
        torch = sys.modules["torch"]
        torch.use_deterministic_algorithms(flags[0], warn_only=flags[1])
        torch.backends.cudnn.benchmark = flags[2]


def _restore_handler(number: int, handler: signal._HANDLER) -> None:
    if handler is not None and signal.getsignal(number) is not handler:
        signal.signal(number, handler)


@contextmanager
def contained() -> Iterator[None]:
    """Restores environment, working folder, import path, logging, signals and torch's modes."""
    with ExitStack() as stack:
        for context in (same_environment(), chdir(Path.cwd()), warnings.catch_warnings()):
            stack.enter_context(context)
        stack.callback(sys.path.__setitem__, slice(None), [*sys.path])
        for logger in map(logging.getLogger, (None, "kneeoa", "pydicom")):
            stack.callback(logger.setLevel, logger.level)
            stack.callback(setattr, logger, "handlers", [*logger.handlers])
            stack.callback(setattr, logger, "propagate", logger.propagate)
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(_restore_handler, number, signal.getsignal(number))
        stack.callback(_restore_torch, _torch_flags())
        yield
