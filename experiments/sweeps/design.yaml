# CIFAR-100 | Tables 10 and 11, 5.4.2, Figure 9: loss, symmetry, residual, inputs, range | 5 min
name: design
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
  - --model.threshold=0  # Every query meets the part that is studied.
  - --data.val_episodes=500
  - --trainer.max_epochs=6
  - ${args}
parameters:
  variant:
    values: [adaptive, no_residual, symmetric, both_points, triplet, wide_curvature]
