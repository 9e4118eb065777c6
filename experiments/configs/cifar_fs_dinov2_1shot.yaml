# CIFAR-100 | DINOv2-small, 5-way 1-shot | 25 min
extends: _episodic
data:
  dataset: cifar_fs
  train_images: 100  # This encoder is slow on a processor. The test classes keep all their images.
  val_images: 100
encoder:
  name: facebook/dinov2-small
  size: 168
