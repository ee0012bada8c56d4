# @package _global_
# What can it do? Whatever the command varies, as in attention=full,deltanet, is compared on recall, copying and parity.
# The model is small, so that a run takes seconds, and a state of fixed size can be outgrown. See docs/probes.md.
defaults:
  - override /data: mqar
  - override /recipe: modern

recipe_activations: {decoder: relu}  # The sizes and rates below were chosen with it.
model:
  d_model: 64
  n_heads: 1
  d_k: 16
  d_v: 32
  n_layers: 2
  d_ff: 64
optim:
  lr: 0.01
data:
  batch_tokens: 1024
trainer:
  max_steps: 500
  val_examples: 64
checkpoint:
  select: last
rows:
  mqar_4: {data: {n_pairs: 4}}
  mqar_8: {data: {n_pairs: 8}}
  mqar_16: {data: {n_pairs: 16}}
  mqar_32: {data: {n_pairs: 32, length: 96}}
  copy: {data: copy, data.eval_lengths: [48, 64], optim.lr: 0.02}
  # Weight decay keeps a gate from saturating, and an inexact flip fades over a long string.
  parity: {data: parity, data.eval_lengths: [80, 160], data.batch_tokens: 640, optim: {lr: 0.02, weight_decay: 0.0}}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      row: mqar_4,mqar_8,mqar_16,mqar_32,copy,parity
