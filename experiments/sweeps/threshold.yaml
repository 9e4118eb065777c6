# CIFAR-100 | Tables 6 and 7: mining off, and thresholds to 0.99 | 2 min
name: threshold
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
  - --model.support_metric=false  # The paper's parts are studied alone.
  - --data.test_episodes=2000
  - --data.val_episodes=500
  - --trainer.max_epochs=6
  - ${args}
parameters:
  model.threshold:
    values: [0, 0.1, 0.8, 0.9, 0.96, 0.98, 0.99]
