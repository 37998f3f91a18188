"""Mapping a function over many items on all cores."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


def map_ahead(function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """`map` on a thread for each core, which runs only a few items ahead, so memory stays bounded."""
    threads = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(threads) as pool:
        pending: collections.deque[Future[Output]] = collections.deque()
        for index, item in enumerate(items):
            pending.append(pool.submit(function, item))
            if index == 0:
                wait(pending)  # The first goes alone, or every thread would compile the same program.
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
