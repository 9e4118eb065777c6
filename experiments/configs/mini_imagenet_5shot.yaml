# mini-ImageNet | ResNet-11 trained on the base classes, 5-way 5-shot | 1 h
extends: mini_imagenet_1shot
data:
  shots: 5
