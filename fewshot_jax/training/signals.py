"""Turning Ctrl-C and SIGTERM into a request that is answered at a safe moment."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Handler:
    def __init__(self, on_signal: Callable[[int], None] | None, received: int) -> None:
        self.on_signal, self.received = on_signal, received

    def __call__(self, number: int, _: object) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
        if self.on_signal:
            self.on_signal(number)


@contextmanager
def stop_requests(on_signal: Callable[[int], None] | None = None) -> Iterator[Callable[[], int]]:
    """Notes signals in place of obeying them. A second Ctrl-C stops at once.

    Blocks may be nested, and a signal that one has noted is known to all.

    Args:
        on_signal: also called with the signal, in the main thread, wherever that is.

    Yields:
        A function that gives the signal received, or 0.

    Example:
        >>> with stop_requests() as requested:
        ...     signal.raise_signal(signal.SIGTERM)
        ...     requested() == signal.SIGTERM
        True
    """
    if threading.current_thread() is not threading.main_thread():  # Python lets no other handle signals.
        yield lambda: 0
        return
    outer = signal.getsignal(signal.SIGTERM)
    handler = _Handler(on_signal, outer.received if isinstance(outer, _Handler) else 0)
    previous = {number: signal.signal(number, handler) for number in _SIGNALS}
    try:
        yield lambda: handler.received
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier or signal.SIG_DFL)
        if isinstance(outer, _Handler):
            outer.received = handler.received or outer.received
