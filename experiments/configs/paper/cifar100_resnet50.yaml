# CIFAR-100 | Tables 2 and 12: ResNet-50 | hours on a GPU
# The paper gives no schedule or stem for this encoder. These are WRN-28-2's schedule and the usual CIFAR stem.
extends: paper/cifar100
encoder:
  name: resnet50
  size: 32
  small_stem: true
model:
  lr: 1e-4
