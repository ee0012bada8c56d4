# The optimiser of Llama 2 7B.
name: llama
lr: 3.0e-4
betas: [0.9, 0.95]
eps: 1.0e-5
weight_decay: 0.1
clip_norm: 1.0
schedule: cosine
warmup: 2000
final_lr_share: 0.1
