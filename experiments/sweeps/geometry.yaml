# CIFAR-100 | the controls that the paper lacks | 6 min
name: geometry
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
    values: [tuned_curvature, learned_curvature, shared_only, euclidean, adaptive]
  seed_everything:
    values: [0, 1, 2]
