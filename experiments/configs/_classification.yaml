# The base of the classification experiments.
task: classification
task_defaults: true
encoder:
  name: resnet18.a1_in1k
trainer:
  max_epochs: 10
