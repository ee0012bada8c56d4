# @package _global_
# The base model of Vaswani et al.
size: base
model:
  d_model: 512
  n_heads: 8
  n_layers: 6
  d_ff: 2048
  dropout: ${oc.select:recipe_dropout,0.1}
  max_length: 512
