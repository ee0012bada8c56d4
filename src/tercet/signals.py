"""Signals that ask a run to stop. They only set a flag, so that none lands inside an optimiser step."""

import os
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

# A terminal that closes sends the first, and a scheduler warns with the last two.
SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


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
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self.receive)

    def receive(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.received:  # A second Ctrl-C will not wait for a checkpoint.
            raise KeyboardInterrupt
        if number == signal.SIGHUP:  # Printing to the terminal would now fail, before the checkpoint is saved.
            for stream in filter(_is_character_device, (1, 2)):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        self.received.append(number)


def _is_character_device(stream: int) -> bool:
    """A terminal that has hung up no longer passes `isatty`."""
    return stat.S_ISCHR(os.fstat(stream).st_mode)
