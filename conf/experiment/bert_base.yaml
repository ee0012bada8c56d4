# @package _global_
# BERT-base, uncased, on English Wikipedia. Not yet reproduced.
# The paper also read BookCorpus, which is not public, and took its last tenth of steps at length 512.
defaults:
  - override /task: mlm_nsp
  - override /data: wikipedia
  - override /recipe: bert
  - override /size: bert_base

experiment: bert_base
data:
  length: 128
  batch_tokens: 32768  # 256 sequences.
tokenizer:
  vocab_size: 30522
  lowercase: true
trainer:
  max_steps: 1000000
  device_batch_tokens: 16384
