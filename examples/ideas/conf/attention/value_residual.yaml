name: value_residual
_target_: value_residual.ValueResidual
share: 0.5
