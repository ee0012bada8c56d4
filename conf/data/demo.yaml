# @package _global_
# Synthetic English and Korean from a small grammar: pairs, and short stories in the source language. No download.
data:
  name: demo
  source: en
  target: ko
  batch_tokens: 768
  length: 64
tokenizer:
  vocab_size: 700
