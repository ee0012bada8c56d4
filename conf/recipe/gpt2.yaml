# @package _global_
# GPT-2 (Radford et al., 2019).
defaults:
  - override /pe: learned
  - override /optim: gpt2

recipe: gpt2
model:
  norm: pre
  norm_eps: 1.0e-5
  activation: gelu_tanh
  bias: true
  attention_dropout: ${model.dropout}
  scale_embeddings: false
  embedding_norm: false
  head_transform: false
  initialisation: gpt2
checkpoint:
  select: last
