"""Marks for single cases of a parametrised test."""

import pytest


def slow(*values):
    """A case that only `-m slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
