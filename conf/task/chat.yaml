# @package _global_
# Conversations, with a loss on the Assistant's turns.
arch: decoder
task:
  name: chat
  _target_: tercet.tasks.chat.Chat
  label_smoothing: 0.0
