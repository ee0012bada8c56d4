# AdamW for everything, on the schedule of optim=muon with a longer warm-up.
name: adamw
lr: 0.002
betas: [0.9, 0.98]
eps: 1.0e-8
weight_decay: 0.01
clip_norm: 1.0
schedule: linear
warmup: 0.1
decay_share: 0.6
