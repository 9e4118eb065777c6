# tiered-ImageNet | ResNet-11 trained on the base classes, 5-way 1-shot | 2 h
extends: mini_imagenet_1shot
data:
  dataset: tiered_imagenet
pretrain:
  epochs: 6
  validate_every: 3
