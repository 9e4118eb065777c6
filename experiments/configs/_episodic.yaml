# The default head for episodes. Its settings were chosen on the validation classes of CIFAR-FS.
task: episodic
encoder:
  name: resnet18.a1_in1k
data:
  train_ways: 20
  train_queries: 5
model:
  rank: 4
  hidden: 64
  shared_projection: true
  lr: 3e-4
  dropout: 0.3
trainer:
  max_epochs: 10
