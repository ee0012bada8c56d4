# @package _global_
# Llama 2 (Touvron et al., 2023). Dropout comes with the size, and Llama has none: add model.dropout=0.
defaults:
  - override /pe: rope
  - override /ffn: swiglu
  - override /norm_layer: rmsnorm
  - override /optim: llama

recipe: llama
model:
  norm: pre
  norm_eps: 1.0e-5
  activation: silu
  bias: false
  attention_dropout: 0.0
  scale_embeddings: false
  embedding_norm: false
  tie_embeddings: false
  head_transform: false
  initialisation: llama
checkpoint:
  select: last
