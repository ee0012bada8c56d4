# A learned score for each head and bucket of distances, as in T5 (Raffel et al., 2020).
name: relative
_target_: tercet.nn.positions.Relative
buckets: 32
max_distance: 128  # All from here on share the last bucket.
