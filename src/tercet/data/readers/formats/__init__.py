"""One file a format, each of which gives rows of cells or objects with fields."""
