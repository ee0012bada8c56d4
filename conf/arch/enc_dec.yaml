# @package _global_
# An encoder and a decoder joined by cross-attention, as in Vaswani et al.
defaults:
  - /task: translation
  - _self_

arch: enc_dec
