# CIFAR-100 | ImageNet ResNet-18, 5-way 1-shot | 7 min
extends: _episodic
data:
  dataset: cifar_fs
encoder:
  name: resnet18_stages
  size: 112
