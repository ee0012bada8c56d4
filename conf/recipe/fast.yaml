# @package _global_
# The block of Vaswani et al., trained the quickest way that we know. Its tuned values may improve between releases.
recipe: fast
model:
  norm: post
  norm_eps: 1.0e-5
  activation: relu
  bias: false
  attention_dropout: 0.0
  scale_embeddings: true
  embedding_norm: false
  head_transform: false
  initialisation: fast
checkpoint:
  select: best
