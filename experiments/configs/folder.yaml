# yours, at --data.root | ImageNet ResNet-18, classification, or episodes with --task episodic | 1 min for 1,000 photos
extends: _classification
data:
  dataset: folder
  val_fraction: 0.2
  batch_size: 64
  queries: 3
