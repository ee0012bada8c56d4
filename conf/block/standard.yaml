# Self-attention, cross-attention in the decoder of an encoder-decoder, then a feed-forward layer.
name: standard
_target_: tercet.nn.block.Block
