# Each device holds the whole model, and takes its share of every batch.
defaults:
  - auto

strategy: ddp
