# Weights & Biases: online if you are logged in and it answers, and otherwise offline.
name: wandb
project: tercet
entity: null
tags: []
mode: auto
timeout: 20
log_model: false
