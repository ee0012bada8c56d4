# @package _global_
# A generated task with exact answers, which needs one ability: data=mqar, copy or parity. See docs/probes.md.
arch: decoder
task:
  name: probe
  _target_: tercet.tasks.probe.Probing
