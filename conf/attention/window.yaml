# A token sees only those less than `window` away. Cross-attention still sees the whole source.
name: window
_target_: tercet.nn.attention.WindowAttention
window: 32
