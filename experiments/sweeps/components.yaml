# CIFAR-100 | Table 4: fixed, curvature only, projection only, both | 5 min
name: components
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
    values: [fixed, curvature_only, projection_only, adaptive]
  seed_everything:
    values: [0, 1, 2]
