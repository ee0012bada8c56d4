"""Signals that ask a run to stop. They only set a flag, so that none lands inside an optimiser step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)  # A scheduler warns with the last two.


class StopRequest:
    def __init__(self) -> None:
        self.received: list[int] = []

    @property
    def requested(self) -> bool:
        return bool(self.received)

    @contextmanager
    def listening(self) -> Iterator[Self]:
        if threading.current_thread() is not threading.main_thread():  # Signals are for the main one.
            yield self
            return
        earlier = {number: signal.getsignal(number) for number in SIGNALS}
        self.listen()
        try:
            yield self
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def listen(self) -> None:
        for number in SIGNALS:
            signal.signal(number, self.receive)

    def receive(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.received:  # A second Ctrl-C will not wait for a checkpoint.
            raise KeyboardInterrupt
        self.received.append(number)
