"""Statistics and reports over run folders. Needs no torch."""
