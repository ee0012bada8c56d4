# @package _global_
# English to German in three epochs. docs/findings.md has its result.
defaults:
  - override /task: translation
  - override /data: multi30k

experiment: multi30k_quick
model:
  n_decoder_layers: 2
  d_ff: 512
  dropout: 0.0  # Three epochs are too few to overfit.
task:
  length_penalty: 1.5  # At the paper's 0.6, translations of the validation split come out a tenth too short.
trainer:
  max_epochs: 3
