# @package _global_
# Korean entities, tagged by character: the development split of KLUE (Park et al., 2021), of which parts are held out.
defaults:
  - override /tokenizer: char  # An entity ends before its particle, where a subword may not.

data:
  name: klue
  overlap: keep
