# CIFAR-100 | ImageNet ResNet-18, 5-way 5-shot | 7 min
extends: cifar_fs_1shot
data:
  shots: 5
