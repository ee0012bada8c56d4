# @package _global_
# Table 3 of "Attention Is All You Need". Sizes are relative, so that size=base gives the paper's rows and any other
# size its own. The table's last row is size=big.
model:
  n_heads: 8
optim:
  warmup: 0.04
checkpoint:
  select: last  # The table was made without averaging.
rows:
  base: {}
  A_heads_1: {model: {n_heads: 1}}
  A_heads_4: {model: {n_heads: 4}}
  A_heads_16: {model: {n_heads: 16}}
  A_heads_32: {model: {n_heads: 32}}
  B_d_k_quarter: {model: {d_k: x1/4}}
  B_d_k_half: {model: {d_k: x1/2}}
  C_layers_third: {model: {n_layers: x1/3, n_decoder_layers: x1/3}}
  C_layers_two_thirds: {model: {n_layers: x2/3, n_decoder_layers: x2/3}}
  C_layers_four_thirds: {model: {n_layers: x4/3, n_decoder_layers: x4/3}}
  C_d_model_half: {model: {d_model: x1/2}}
  C_d_model_double: {model: {d_model: x2}}
  C_d_ff_half: {model: {d_ff: x1/2}}
  C_d_ff_double: {model: {d_ff: x2}}
  D_dropout_0: {model: {dropout: 0.0}}
  D_dropout_0.2: {model: {dropout: 0.2}}
  D_smoothing_0: {task: {label_smoothing: 0.0}}
  D_smoothing_0.2: {task: {label_smoothing: 0.2}}
  E_learned: {pe: learned}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      row: >-
        base,A_heads_1,A_heads_4,A_heads_16,A_heads_32,B_d_k_quarter,B_d_k_half,
        C_layers_third,C_layers_two_thirds,C_layers_four_thirds,C_d_model_half,C_d_model_double,
        C_d_ff_half,C_d_ff_double,D_dropout_0,D_dropout_0.2,D_smoothing_0,D_smoothing_0.2,E_learned
