# CIFAR-100 | WRN-28-2 trained on it, as in the paper's Table 1 but for fewer epochs | 2 h
extends: _classification
data:
  dataset: cifar100
encoder:
  name: wrn28_2
pretrain:
  epochs: 20
  optimizer: muon
  lr: 0.004
  weight_decay: 0.1
  sizes: [16, 24, 24, 32, 32]
  validate_every: 20  # Only the last epoch, at the full size and the lowest rate, is validated.
