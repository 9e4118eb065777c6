# CIFAR-100 | Tables 2 and 12: ResNet-101 | hours on a GPU
extends: paper/cifar100_resnet50
encoder:
  name: resnet101
