# @package _global_
# A stack that sees both ways, as in BERT.
defaults:
  - /task: mlm_nsp
  - _self_

arch: encoder
