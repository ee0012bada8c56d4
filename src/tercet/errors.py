"""The one kind of error that users see without a traceback."""


class InputError(Exception):
    """A file, setting or argument is wrong. The message names the place, the fault and the fix."""
