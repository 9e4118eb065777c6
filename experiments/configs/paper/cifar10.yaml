# CIFAR-10 | Table 1: WRN-28-2 | hours on a GPU
extends: paper/_method
task: classification
data:
  dataset: cifar10
encoder:
  name: wrn28_2
pretrain:  # Appendix F.1.2
  epochs: 120
  lr: 0.01
  decay_every: 30
model:
  lr: 1e-3
trainer:
  max_epochs: 10
