# @package _global_
# BERT-large.
size: bert_large
model:
  d_model: 1024
  n_heads: 16
  n_layers: 24
  d_ff: 4096
  dropout: ${oc.select:recipe_dropout,0.1}
  max_length: 512
