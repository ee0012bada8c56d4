"""Progress and notices. They go to stderr, so that stdout holds results alone."""

import re
import shlex
from collections.abc import Callable, Iterable
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn

# Markup is off because messages quote users' text, in which "[MASK]" is no style.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)

_show: Callable[[str], object] = console.print

# A value, or several, that Hydra reads as text without its quotes too: no number, and no word such as true.
_NAME = r"'(?!(?:None|(?i:true|false|null|inf|nan))')[A-Za-z_/][\w./-]*'"
_PLAIN_NAMES = re.compile(rf"[^=']+=\[?{_NAME}(,{_NAME})*\]?", re.ASCII)


def notice(message: str) -> None:
    _show(message)


notice_once = cache(notice)  # For what is read several times over.


def redirect_notices(show: Callable[[str], object]) -> None:
    """Have this process leave the terminal to another."""
    global _show
    _show, console.quiet = show, True


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def train_command(overrides: Iterable[str]) -> str:
    """A line to paste. Plain names lose Hydra's quotes, which are unreadable inside the shell's."""
    words = (override.replace("'", "") if _PLAIN_NAMES.fullmatch(override) else override for override in overrides)
    return shlex.join(["tercet", "train", *words])


def progress_bar(*columns: ProgressColumn) -> Progress:
    """A bar that shows on a terminal only, and vanishes when it ends."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=console.quiet or not console.is_terminal,
    )
