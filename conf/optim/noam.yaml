# Vaswani et al.: Adam, at d_model^-0.5 · min(step^-0.5, step · warmup^-1.5). An lr replaces the peak of that curve.
name: noam
lr: null
betas: [0.9, 0.98]
eps: 1.0e-9
schedule: inverse_sqrt
warmup: 4000
