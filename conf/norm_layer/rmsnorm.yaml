# Scales without centring (Zhang and Sennrich, 2019). model.norm says where it stands.
name: rmsnorm
_target_: tercet.nn.layers.RMSNorm
