# @package _global_
# A causal stack, as in GPT.
defaults:
  - /task: lm
  - _self_

arch: decoder
