# conf/pe/nearby.yaml
name: nearby
_target_: nearby.Nearby
reach: 4
