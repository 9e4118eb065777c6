# CIFAR-10 | ImageNet ResNet-18, classification | 10 min
extends: _classification
data:
  dataset: cifar10
encoder:
  size: 112
