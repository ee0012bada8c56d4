# @package _global_
# English to German, trained for quality. docs/findings.md has its result.
defaults:
  - override /task: translation
  - override /data: multi30k

experiment: multi30k
model:
  n_decoder_layers: 2
  d_ff: 512
  dropout: 0.15
optim:
  lr: 0.008
task:
  beam: 5
  length_penalty: 1.5
data:
  batch_tokens: 2000
trainer:
  max_epochs: 22
checkpoint:
  select: last
