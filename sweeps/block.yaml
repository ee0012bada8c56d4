# @package _global_
# Which of the changes since 2017 matter? Each row makes one to the paper's block, and the last makes them all.
# Every row has the baseline's number of parameters, and its own learning rate.
defaults:
  - override /pe: sinusoidal

match: parameters
tune:
  lr: true
decide:
  metric: loss
rows:
  base: {}
  pre_norm: {model: {norm: pre}}
  rmsnorm: {norm_layer: rmsnorm}
  rope: {pe: rope}
  swiglu: {ffn: swiglu}
  grouped_queries: {model: {n_kv_heads: x1/2}}
  qk_norm: {model: {qk_norm: true}}
  all: {pe: rope, ffn: swiglu, norm_layer: rmsnorm, model: {norm: pre, n_kv_heads: x1/2, qk_norm: true}}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      row: base,pre_norm,rmsnorm,rope,swiglu,grouped_queries,qk_norm,all
