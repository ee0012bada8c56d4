# Every token sees every other or, in a decoder, all those before it.
name: full
_target_: tercet.nn.attention.SelfAttention
