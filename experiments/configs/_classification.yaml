# The default head for classification. Its settings were chosen on CIFAR-100's validation split.
task: classification
encoder:
  name: resnet18.a1_in1k
model:
  rank: 4
  hidden: 64
  shared_projection: true
  lr: 1e-3
  dropout: 0.2
  label_smoothing: 0.1
trainer:
  max_epochs: 6
