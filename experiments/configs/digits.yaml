# scikit-learn's digits | LeNet, then classification; needs no download | 30 s
extends: _classification
data:
  dataset: digits
  val_fraction: 0.2
  batch_size: 64
encoder:
  name: lenet
  size: 16
pretrain:
  epochs: 6
  batch_size: 32
  lr: 0.03
  augmentation: none
