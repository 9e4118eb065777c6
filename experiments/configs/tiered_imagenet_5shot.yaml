# tiered-ImageNet | ResNet-11 trained on the base classes, 5-way 5-shot | 2 h
extends: tiered_imagenet_1shot
data:
  shots: 5
