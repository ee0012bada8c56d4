"""From text files to batches: readers, corpora, the token store and the order of training."""
