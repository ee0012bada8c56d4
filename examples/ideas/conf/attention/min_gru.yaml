name: min_gru
_target_: min_gru.MinGRU
expansion: 1
