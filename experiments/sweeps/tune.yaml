# CIFAR-100 | Bayesian search of the training settings | 2 min
name: tune
program: hypmetric
method: bayes
run_cap: 7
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
  - --trainer.max_epochs=4
  - ${args}
parameters:
  model.lr:
    distribution: log_uniform_values
    min: 0.00003
    max: 0.003
  model.dropout:
    min: 0.0
    max: 0.6
