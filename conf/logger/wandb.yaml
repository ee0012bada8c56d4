# Weights & Biases: online if you are logged in and it answers, and otherwise offline.
name: wandb
project: null  # WANDB_PROJECT, or else tercet.
entity: null
tags: []
mode: auto
timeout: 20
log_model: false
samples: auto  # Texts go only for the published corpora and the demo. See docs/wandb.md.
