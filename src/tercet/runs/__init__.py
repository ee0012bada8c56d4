"""The run folder: its identity, contents and result. Needs no torch."""
