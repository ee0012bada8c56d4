# @package _global_
# 11,823 Korean questions and answers (songys/Chatbot_data).
data:
  name: chatbot_ko
  overlap: keep
tokenizer:
  vocab_size: 4000
