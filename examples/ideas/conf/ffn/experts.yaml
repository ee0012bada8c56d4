name: experts
_target_: experts.MixtureOfExperts
experts: 4
active: 2
balance: 0.01
