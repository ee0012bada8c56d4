# @package _global_
# English to German, with the best BLEU that we have. docs/findings.md has its result.
defaults:
  - override /task: translation
  - override /data: multi30k
  - override /recipe: modern

experiment: multi30k_best
model:
  n_layers: 4
  n_decoder_layers: 2
  d_ff: 384
  dropout: 0.25
optim:
  lr: 0.01
task:
  beam: 5
  length_penalty: 1.5
data:
  batch_tokens: 2000
trainer:
  max_epochs: 32
checkpoint:
  select: last
