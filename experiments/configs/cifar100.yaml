# CIFAR-100 | ImageNet ResNet-18, classification | 8 min
extends: _classification
data:
  dataset: cifar100
encoder:
  size: 112
