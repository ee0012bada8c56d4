# @package _global_
# Minutes on a GPU, or hours on a laptop.
size: small
model:
  d_model: 256
  n_heads: 4
  n_layers: 4
  d_ff: 1024
  dropout: ${oc.select:recipe_dropout,0.1}
  max_length: 512
