# tiered-ImageNet | Table 3: ResNet-12, 5-way 1-shot | a day on a GPU
extends: paper/mini_imagenet_1shot
data:
  dataset: tiered_imagenet
