# CIFAR-100 | DINOv2-small, 5-way 5-shot | 25 min
extends: cifar_fs_dinov2_1shot
data:
  shots: 5
