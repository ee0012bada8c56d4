# @package _global_
# The big model of Vaswani et al., with its English-German dropout.
size: big
model:
  d_model: 1024
  n_heads: 16
  n_layers: 6
  d_ff: 4096
  dropout: ${oc.select:recipe_dropout,0.3}
  max_length: 512
