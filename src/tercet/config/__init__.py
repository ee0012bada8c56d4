"""The typed settings of a run, and their validation. Needs no torch."""
