# BERT's released optimiser: AdamW without bias correction, and a linear decay.
name: bert
lr: 1.0e-4
betas: [0.9, 0.999]
eps: 1.0e-6
bias_correction: false
weight_decay: 0.01
clip_norm: 1.0
schedule: linear
warmup: 10000
