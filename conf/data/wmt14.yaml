# @package _global_
# 4.5 million English-German pairs, through Hugging Face datasets. It validates on newstest2013 and tests on 2014.
data:
  name: wmt14
  overlap: keep
  path: wmt/wmt14
  subset: de-en
  source: en
  target: de
  batch_tokens: 25000
  length: 256
tokenizer:
  vocab_size: 37000
