"""From files to batches: records, the token store, examples and their order."""
