# CIFAR-100 | Tables 1 and 12: WRN-28-2 | hours on a GPU
extends: paper/cifar10
data:
  dataset: cifar100
