# @package _global_
# Finding a question's answer in a passage, from SQuAD's files.
arch: encoder
task:
  name: qa
  _target_: tercet.tasks.qa.Answering
  freeze: false
  stride: 0.5
  max_answer_tokens: 30
  unanswerable: null
