# The base of the few-shot experiments. Its episodes were chosen on the validation classes of CIFAR-FS.
task: episodic
task_defaults: true
encoder:
  name: resnet18.a1_in1k
data:
  train_ways: 20
  train_queries: 5
trainer:
  max_epochs: 10
