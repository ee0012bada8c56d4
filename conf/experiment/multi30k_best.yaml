# @package _global_
# English to German, for the best score that one core gives in an hour. docs/findings.md has its result.
defaults:
  - override /task: translation
  - override /data: multi30k
  - override /recipe: modern

experiment: multi30k_best
model:
  n_decoder_layers: 2
  d_ff: 512
  dropout: 0.2
optim:
  lr: 0.012
task:
  beam: 5
  length_penalty: 1.5
data:
  batch_tokens: 2000
trainer:
  max_epochs: 22
checkpoint:
  select: last
