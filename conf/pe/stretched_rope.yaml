# Rotary positions whose slow channels are slowed further, as Llama 3.1's are for long inputs.
name: stretched_rope
_target_: tercet.nn.positions.StretchedRotary
base: 500000
length: 8192  # What the model first learnt on.
factor: 8  # Slows the channels that turn under `low` times in that length, and none that turn over `high` times.
low: 1
high: 4
