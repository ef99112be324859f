"""Decoding on several threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def usable_cores() -> int:
    return os.process_cpu_count() or 1


def threaded[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Like `map`, but a few items ahead of its consumer."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(min(usable_cores(), 8))
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 64:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
