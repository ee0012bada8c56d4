# @package _global_
# T5 (Raffel et al., 2020), and its released code where the paper is silent.
defaults:
  - override /pe: relative
  - override /norm_layer: rmsnorm
  - override /tokenizer: unigram
  - override /optim: adafactor

recipe: t5
model:
  norm: pre
  norm_eps: 1.0e-6
  activation: relu
  bias: false
  attention_dropout: ${model.dropout}
  activation_dropout: ${model.dropout}
  output_dropout: ${model.dropout}
  attention_scale: 1.0
  scale_embeddings: false
  embedding_norm: false
  scale_logits: true
  head_transform: false
  initialisation: t5
checkpoint:
  select: last
