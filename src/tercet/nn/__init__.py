"""The Transformer.

Shapes use one alphabet: B batch, T tokens, S tokens attended to, C model width, H heads, K and D the widths of a head's
keys and values, V vocabulary, N positions picked out of a batch.
"""
