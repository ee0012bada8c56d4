"""How a command ends."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tercet.errors import explain


@contextmanager
def clean_exit() -> Iterator[None]:
    """Exit with one message and no traceback, unless the fault is in the code."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has had enough, as `head` does. Python would try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        sys.exit(f"Error: {message}")
