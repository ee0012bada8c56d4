# The GPT-2 paper names no optimiser. These are the settings of nanoGPT's reproduction.
name: gpt2
lr: 6.0e-4
betas: [0.9, 0.95]
eps: 1.0e-8
weight_decay: 0.1
clip_norm: 1.0
schedule: cosine
warmup: 2000
final_lr_share: 0.1
