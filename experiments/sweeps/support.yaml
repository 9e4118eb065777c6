# CIFAR-100 | What the support set's metric earns, alone and beside what is learned | 3 min
name: support
program: hypmetric
method: grid
metric:
  name: validate/accuracy
  goal: maximize
command:
  - ${env}
  - hypmetric
  - run
  - cifar_fs_1shot
  - --analysis=false
  - --data.test_episodes=2000
  - --data.val_episodes=500
  - --trainer.max_epochs=6
  - ${args}
parameters:
  variant:
    values: [no_support_metric, support_metric_only, adaptive]
  data.shots:
    values: [1, 5]
