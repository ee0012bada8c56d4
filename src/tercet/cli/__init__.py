"""Argument parsing and printing. Each command imports what it needs when it runs, so that `--help` is instant."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

AddCommand = Callable[[str, str, Callable[[Namespace], None]], ArgumentParser]
"""Takes a command's name, its summary and the function that runs it, and gives the parser for its arguments."""
