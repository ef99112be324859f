"""Ctrl-C and SIGTERM as one exception that Lightning passes on.

Left to itself, Lightning answers SIGTERM with status 0.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from types import FrameType


class Interrupted(BaseException):
    """The process was asked to stop by signal `number`."""

    def __init__(self, number: int):
        self.number = number


@contextmanager
def interruptible() -> Iterator[None]:
    main, received = os.getpid(), list[int]()

    def interrupt(number: int, frame: FrameType | None) -> None:
        if os.getpid() == main:  # A loader's workers inherit the handler if they are forked.
            received.append(number)
            raise Interrupted(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    except BaseException as error:
        # The signal also ends loader workers, and their death can surface first.
        if received:
            raise Interrupted(received[0]) from error
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
