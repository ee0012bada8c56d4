# No positions. A causal stack can still infer them, but an encoder sees a bag of tokens.
name: none
_target_: tercet.nn.positions.PositionEncoding
