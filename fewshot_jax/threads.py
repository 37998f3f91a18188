"""Mapping a function over many items on all cores, within a bound on memory."""

import collections
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

MOST_THREADS = 8


def map_ahead[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], compiles: bool = True
) -> Iterator[Output]:
    """`map` on a thread for each core, which runs only a few items ahead, so memory stays bounded.

    If the function `compiles`, the first item goes alone, or every thread would compile the same program.
    """
    threads = min(usable_cores(), MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: collections.deque[Future[Output]] = collections.deque()
        for index, item in enumerate(items):
            pending.append(pool.submit(function, item))
            if index == 0 and compiles:
                wait(pending)
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def usable_cores() -> int:
    """A job on a cluster sees all of its node's cores, but may run on only a few."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Gathered[Item, Output]:
    """A function of one item, from one of up to `size`. Calls that come while it is busy go together in the next."""

    def __init__(self, function: Callable[[list[Item]], Sequence[Output]], size: int) -> None:
        self._function, self._size, self._turn = function, size, threading.Lock()
        self._waiting: collections.deque[tuple[Item, Future[Output]]] = collections.deque()

    def __call__(self, item: Item) -> Output:
        if self._size == 1:  # Then threads gain nothing by waiting for each other.
            return self._function([item])[0]
        own: Future[Output] = Future()
        self._waiting.append((item, own))
        with self._turn:
            while not own.done():
                self._serve([self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))])
        return own.result()

    def _serve(self, calls: list[tuple[Item, Future[Output]]]) -> None:
        try:
            outputs = self._function([item for item, _ in calls])
        except BaseException as error:  # Ctrl-C too, or the other callers would wait for ever.
            for _, future in calls:
                future.set_exception(error)
        else:
            for (_, future), output in zip(calls, outputs, strict=False):
                future.set_result(output)


class Budget:
    """Keeps the sum of what threads hold under `total`. One that needs more than the total waits to be alone."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._held: collections.Counter[int] = collections.Counter()  # By thread.
        self._changed = threading.Condition()

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that waits until there is room for an amount, which is then held until the block ends."""
        thread, share = threading.get_ident(), 0

        def reserve(amount: int) -> None:
            nonlocal share
            with self._changed:
                if not self._held[thread]:  # Two threads that held some and waited for more would wait for ever.
                    self._changed.wait_for(lambda: self._held.total() <= max(self._total - amount, 0))
                self._held[thread] += amount - share
                share = amount

        try:
            yield reserve
        finally:
            with self._changed:
                self._held -= collections.Counter({thread: share})
                self._changed.notify_all()
