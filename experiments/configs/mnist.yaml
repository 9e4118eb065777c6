# MNIST | LeNet, then classification | 3 min
extends: _classification
data:
  dataset: mnist
encoder:
  name: lenet
pretrain:
  epochs: 3
  lr: 0.05
  augmentation: shift
