"""Turning next-token scores into sequences."""
