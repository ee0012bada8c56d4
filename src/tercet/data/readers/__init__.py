"""One file format each, from a path to records. `corpora/files.py` says which reader serves which task."""
