# mini-ImageNet | Table 3: ResNet-12, 5-way 1-shot | hours on a GPU
extends: paper/_method
task: episodic
data:
  dataset: mini_imagenet
  train_ways: 20
encoder:
  name: resnet12
pretrain:  # Appendix F.3.2
  epochs: 120
  lr: 0.01
  decay_every: 40
  augmentation: crop
trainer:
  max_epochs: 20
