# mini-ImageNet | Table 3: ResNet-12, 5-way 5-shot | hours on a GPU
extends: paper/mini_imagenet_1shot
data:
  shots: 5
