# @package _global_
# "Attention Is All You Need" (2017). The paper names no initialisation, and Xavier's is the custom.
defaults:
  - override /optim: noam

recipe: vaswani
model:
  norm: post
  norm_eps: 1.0e-5
  activation: relu
  bias: true
  attention_dropout: 0.0
  scale_embeddings: true
  embedding_norm: false
  head_transform: false
  initialisation: xavier
checkpoint:
  select: average
