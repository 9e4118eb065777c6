# CIFAR-100 | ImageNet ResNet-18, classification | 12 min
extends: _classification
data:
  dataset: cifar100
encoder:
  name: resnet18_stages
  size: 112
