# @package _global_
# BERT-base.
size: bert_base
model:
  d_model: 768
  n_heads: 12
  n_layers: 12
  d_ff: 3072
  dropout: ${oc.select:recipe_dropout,0.1}
  max_length: 512
