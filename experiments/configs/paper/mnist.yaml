# MNIST | Table 1: LeNet | 5 min
extends: paper/_method
task: classification
data:
  dataset: mnist
encoder:
  name: lenet
pretrain:  # The paper gives no schedule for LeNet.
  epochs: 6
  lr: 0.01
  decay_every: 4
  augmentation: none
model:
  lr: 1e-3
trainer:
  max_epochs: 4
