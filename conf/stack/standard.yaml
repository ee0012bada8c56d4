# The blocks, one after another.
name: standard
_target_: tercet.nn.stack.Stack
