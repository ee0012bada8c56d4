z_loss:
  _target_: z_loss.ZLoss
  weight: 1.0e-4
