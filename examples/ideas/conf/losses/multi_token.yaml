multi_token:
  _target_: multi_token.MultiToken
  ahead: 1
  weight: 0.3
