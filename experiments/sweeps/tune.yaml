# CIFAR-100 | Bayesian search of the training settings | 5 min
name: tune
program: hypmetric
method: bayes
run_cap: 8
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
  - ${args}
parameters:
  model.lr:
    distribution: log_uniform_values
    min: 0.00003
    max: 0.003
  model.dropout:
    min: 0.0
    max: 0.6
