# A penalty on each score that grows with distance (Press et al., 2022).
name: alibi
_target_: tercet.nn.positions.Alibi
