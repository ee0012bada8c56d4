# @package _global_
# A tenth of WikiText-2: it trains on the validation file, and halves the test file's articles into val and test.
data:
  name: wikitext2_small
  overlap: keep
  batch_tokens: 2048
tokenizer:
  vocab_size: 2000
