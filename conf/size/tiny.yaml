# @package _global_
# Minutes on a laptop.
size: tiny
model:
  d_model: 128
  n_heads: 4
  n_layers: 3
  d_ff: 256
  dropout: ${oc.select:recipe_dropout,0.1}
  max_length: 512
