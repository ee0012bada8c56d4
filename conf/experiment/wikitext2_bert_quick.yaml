# @package _global_
# BERT's pre-training on 200,000 words. docs/findings.md has its result.
defaults:
  - override /task: mlm_nsp
  - override /data: wikitext2_small
  - override /tokenizer: wordpiece
  - override /pe: rope

experiment: wikitext2_bert_quick
data:
  length: 64
tokenizer:
  lowercase: true
trainer:
  max_steps: 1000
  val_every_n_steps: 250
