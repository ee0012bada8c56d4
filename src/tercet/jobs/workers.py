"""Workers: processes that each run one function, forked from a server that has the slow imports done.

A process that has used CUDA or OpenMP cannot be forked safely, and the caller may have used either. So the server is a
fresh interpreter that runs this module and never computes. Unlike the fork server of `multiprocessing`, it does not
import the caller's `__main__`, which a notebook lacks and an unguarded script would run again.
"""

import atexit
import importlib
import math
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recvfds, sendfds
from pkgutil import resolve_name
from typing import Any, NamedTuple

from tercet.console import notice, redirect_notices
from tercet.errors import InputError, describe, explain
from tercet.signals import SIGNALS
from tercet.startup import preload

PRELOADED = ("tercet.jobs.run", "tercet.jobs.command", "tercet.training.wandb_logger", "sacrebleu", "pandas")


class _Begun:
    """A worker's first message."""


class _End(NamedTuple):
    result: Any = None
    error: InputError | None = None


class Worker:
    """Runs `function(send)` with the caller's folder, `sys.path` and environment, and `env` on top.

    `on_message` is given whatever the function passes to `send`, and its notices as strings. A worker that sends
    nothing for `timeout` seconds is killed.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        env: Mapping[str, str],
        on_message: Callable[[Any], None] = notice,
        timeout: float | None = None,
    ) -> None:
        self.on_message = on_message
        self.timeout = timeout
        self.result: Any = None
        self.error: InputError | None = None
        self.running = True
        # Messages come from the worker, and its exit code from the server, which also signals it for us.
        (self._messages, messages), (self._control, control) = multiprocessing.Pipe(), multiprocessing.Pipe()
        with messages, control:
            SERVER.request(messages, control)
        with suppress(OSError):  # If it is dead already, `poll` says so.
            self._messages.send((os.getcwd(), sys.path, {**os.environ, **env}))  # noqa: PTH109
            self._messages.send(function)
        self._polled = time.monotonic()
        self._silence = -math.inf  # Until it has begun, the time is the server's.

    def signal(self, number: int) -> None:
        with suppress(OSError):
            self._control.send(number)

    def poll(self) -> None:
        """Pass on what has arrived, and note whether it has ended."""
        ended = self._control.poll()  # First, so that no last message is missed.
        self._silence += min(time.monotonic() - self._polled, 1)  # A longer gap means that all were suspended.
        self._polled = time.monotonic()
        with suppress(EOFError, ConnectionError):
            while self._messages.poll():
                self._silence = 0.0
                if isinstance(message := self._messages.recv(), _End):
                    self.result, self.error = message
                elif message is not _Begun:
                    self.on_message(message)
        if ended:
            code = 1  # Unless the server is there to tell.
            with suppress(EOFError, ConnectionError):
                code = self._control.recv()
            if self.result is None and self.error is None:
                self.error = InputError(_death(code))
            self.close()
        elif self.timeout and self._silence > self.timeout:
            self.error = InputError(f"It showed no progress for {self.timeout:g} s. If it needs more, raise --timeout.")
            self.close()

    def close(self) -> None:
        """The server kills a worker whose caller lets go of it, or dies."""
        self.running = False
        self._messages.close()
        self._control.close()


def poll_all(running: Sequence[Worker]) -> None:
    """Wait a moment for news of them."""
    wait([worker._control for worker in running], timeout=0.05)
    for worker in running:
        worker.poll()


def call(name: str, *arguments: Any, timeout: float | None = None) -> Any:
    """Call the function of this full name in a worker, so that the caller need not import it, nor torch with it.

    The caller does import the classes of the result, so they must live in modules that need no torch.
    """
    with closing(Worker(partial(_call, name, arguments), {}, timeout=timeout)) as worker:
        while worker.running:
            poll_all([worker])
    if worker.error:
        raise worker.error
    return worker.result[0]


def _call(name: str, arguments: Sequence[Any], send: object) -> tuple[Any]:
    return (resolve_name(name)(*arguments),)  # A bare None would pass for a worker that died.


class Server:
    """It starts when it is first needed, and ends with the process that started it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None

    def request(self, messages: Connection, control: Connection) -> None:
        """Ask for a worker. macOS loses a descriptor that is closed on its way, so there `sendfds` awaits a receipt."""
        with self._lock:  # Lest a thread take another's receipt.
            sendfds(self.connect(), [messages.fileno(), control.fileno()])

    def connect(self) -> socket.socket:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._requests, theirs = socket.socketpair()
                with theirs:
                    self._process = subprocess.Popen(
                        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                        pass_fds=[theirs.fileno()],
                        stdin=subprocess.DEVNULL,
                        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    )
                atexit.register(self._process.kill)
            return self._requests


SERVER = Server()


def serve(descriptor: int) -> None:
    """Fork a worker for each request, until the caller is gone."""
    for number in SIGNALS:  # A terminal or a scheduler sends them to every process, and the workers need time to save.
        signal.signal(number, signal.SIG_IGN)
    preload(PRELOADED)
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    requests, workers = socket.socket(fileno=descriptor), dict[Connection, Any]()
    while True:
        ready = wait([requests, *workers, *(worker.sentinel for worker in workers.values())])
        for control, worker in list(workers.items()):
            try:
                if worker.sentinel in ready:
                    worker.join()
                    control.send(worker.exitcode)
                    del workers[control]
                elif control in ready:
                    os.kill(worker.pid, control.recv())
            except (EOFError, OSError):
                worker.kill()
                del workers[control]
        if requests in ready:
            try:
                messages, control = (Connection(descriptor) for descriptor in recvfds(requests, 2))
            except (EOFError, ConnectionError):
                os._exit(0)
            with messages:
                workers[control] = context.Process(target=_work, args=[messages])
                workers[control].start()


def _work(messages: Connection) -> None:
    for number in set(SIGNALS) - {signal.SIGHUP}:  # The caller passes that one on, unless it runs under nohup.
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_server, daemon=True).start()
    folder, sys.path[:], env = messages.recv()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    importlib.invalidate_caches()  # The user may have written a module since the server started.
    redirect_notices(messages.send)
    try:
        messages.send(_Begun)
        function = messages.recv()
        messages.send(_End(function(messages.send)))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        with suppress(OSError):
            if explain(error) is None:
                messages.send(traceback.format_exc().rstrip())
            kind = type(error) if type(error).__module__ == InputError.__module__ else InputError
            messages.send(_End(error=kind(describe(error))))  # type: ignore[arg-type]


def _end_with_server() -> None:
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(1)


def _death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "The job was killed (SIGKILL), perhaps for lack of memory."
    return f"The job was ended by {signal.Signals(-code).name}." if code < 0 else f"The job exited with status {code}."
