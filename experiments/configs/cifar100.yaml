# CIFAR-100 | ImageNet-22k ConvNeXt-T, classification | 5 min
extends: _classification
data:
  dataset: cifar100
encoder:
  name: convnext_tiny.fb_in22k[out, 2=0.7]
  size: 96
model:
  shared_map: 1024
  prototypes_per_class: 1  # Behind the map, more do not earn their time on validation data.
trainer:
  max_epochs: 6
