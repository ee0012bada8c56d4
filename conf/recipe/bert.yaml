# @package _global_
# BERT (Devlin et al., 2018), and its released code where the paper is silent.
defaults:
  - override /pe: learned
  - override /tokenizer: wordpiece
  - override /optim: bert

recipe: bert
model:
  norm: post
  norm_eps: 1.0e-12
  activation: gelu
  bias: true
  attention_dropout: ${model.dropout}
  scale_embeddings: false
  embedding_norm: true
  head_transform: true
  initialisation: bert
checkpoint:
  select: last
