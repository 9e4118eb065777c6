# tiered-ImageNet | Table 3: ResNet-12, 5-way 5-shot | a day on a GPU
extends: paper/tiered_imagenet_1shot
data:
  shots: 5
