# docs/configuration.md explains every setting.
# A group can override only those above it, and where two set one key the lower wins. The command line beats all.
defaults:
  - _self_
  - arch: auto  # It brings the task.
  - pe: sinusoidal
  - attention: full
  - ffn: mlp
  - norm_layer: layernorm
  - block: standard
  - stack: standard
  - losses: none
  - tokenizer: bpe
  - optim: muon
  - trainer: auto
  - logger: wandb
  - data: demo
  - recipe: fast
  - size: tiny
  - experiment: null
  - sweep: null
  - override hydra/sweeper: study
  - override hydra/launcher: local
  - override hydra/help: tercet
  - override hydra/hydra_logging: stderr
  - override hydra/job_logging: none

seed: 1
init: null
pretraining: null
study: null
output_dir: outputs
existing: ask
dry_run: false
experiment: null
row: null
rows: {}
callbacks: {}
observers: {}
match: null
design: grid
rung: null
tokens_per_parameter: auto

decide:
  margin: null
  metric: null
  baseline: null
  max_seeds: 12
  budgets: []

tune:
  lr: auto
  weight_decay: false

finetune:
  freeze: []
  lora_rank: null
  lora_alpha: null
  lora_modules: []

model:
  n_decoder_layers: null
  n_kv_heads: null
  d_k: null
  d_v: null
  activation_dropout: 0.0
  output_dropout: 0.0
  attention_scale: null
  qkv_bias: false
  qk_norm: false
  short_conv: false
  tie_embeddings: true
  embedding_offsets: false
  scale_logits: false
  logit_bias: false
  pooler_activation: tanh
  max_segments: null
  mup: false

data:
  batch_tokens: 1500
  length: 128
  eval_lengths: []
  train: null
  val: null
  test: null
  extra_tests: {}
  path: null
  subset: null
  source: null
  target: null
  pair: null
  split_seed: 0
  overlap: drop
  encoding: null
  header: auto
  sheet: null
  reader: null
  keep_labels: null
  label_names: null
  check_alignment: true
  weights: null

tokenizer:
  vocab_size: 8000
  lowercase: false

optim:
  algorithm: null
  warmup: 0.1
  schedule: linear
  decay_share: 1.0
  final_lr_share: 0.0
  bias_correction: true
  weight_decay: 0.0
  clip_norm: null
  muon: false
  momentum: 0.95
  adam_lr_share: 1.0
  gain_lr_share: 1.0

checkpoint:
  every_n_steps: null
  average_last: 5
  average_every_n_steps: null

# A job makes its own run folder, once it knows its data. Hydra needs none.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}
    subdir: .
  job:
    name: tercet
