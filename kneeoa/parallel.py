"""Decoding on several cores, in order and in bounded memory."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched, chain

# Below so many items, starting processes takes longer than they save.
_MANY, _CHUNK = 600, 32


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


def _chunk[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    import cv2

    if multiprocessing.parent_process():
        cv2.setNumThreads(0)
    return [*map(work, items)]


def in_processes[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], count: int
) -> Iterator[Result]:
    """Like `threaded`, for many small pieces of work, in which threads would wait for the GIL.

    Unlike multiprocessing's, joblib's workers do not run the caller's script, and they map large
    arrays instead of copying them.
    """
    if count < _MANY or usable_cores() == 1:
        return threaded(work, items)
    from joblib import Parallel, delayed

    pool = Parallel(min(usable_cores(), 8), "loky", "generator", idle_worker_timeout=3)
    chunks = batched(items, _CHUNK, strict=False)
    return chain.from_iterable(pool(delayed(_chunk)(work, chunk) for chunk in chunks))
