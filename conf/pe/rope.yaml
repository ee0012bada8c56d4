# Rotary positions (Su et al., 2021): scores depend on distance, not on place.
name: rope
_target_: tercet.nn.positions.Rotary
base: 10000  # A larger base turns more slowly, which suits longer inputs.
