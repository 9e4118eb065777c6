# The default head for classification. Its settings were chosen on CIFAR-100's validation split.
task: classification
encoder:
  name: resnet18.a1_in1k
model:
  rank: 2
  hidden: 64
  restore_radius: 1
  learn_prototypes: true
  prototypes_per_class: 4
  temperature: 0.05
  lr: 2e-3
  lr_schedule: linear
  weight_decay: 1
  dropout: 0.2
  label_smoothing: 0.1
trainer:
  max_epochs: 10
