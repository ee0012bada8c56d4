# @package _global_
# Associative recall (Arora et al., 2023): pairs of a key and a value, and then each key again, to be answered.
defaults:
  - override /task: probe

data:
  name: mqar
  batch_tokens: 2048
  length: 64
  vocab_size: 256
  n_pairs: 8
