# mini-ImageNet | ResNet-11 trained on the base classes, 5-way 1-shot | 1 h
extends: _episodic
data:
  dataset: mini_imagenet
encoder:
  name: resnet11[out, projector=0.7]  # The stages that serve the fixed distance best on the validation classes.
  size: 96  # Random boxes enlarge objects in pretraining, so features are taken at a larger size.
  mirror: true
pretrain:
  epochs: 36
  classifier: cosine
  projector: 512
  optimizer: muon
  lr: 0.004
  weight_decay: 0.1
  augmentation: crop
  sizes: [32, 48, 48, 64, 64, 80]
  validate_every: 36  # Only the last epoch, at the full size and the lowest rate, is validated.
model:  # The encoder has seen the head's training images, so the head overfits sooner.
  lr: 1.5e-4
  dropout: 0.6
