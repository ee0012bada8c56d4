# Two projections, with model.activation between them.
name: mlp
_target_: tercet.nn.block.FeedForward
