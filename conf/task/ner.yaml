# @package _global_
# Named entities, from CoNLL files.
arch: encoder
task:
  name: ner
  _target_: tercet.tasks.ner.Entities
  freeze: false
