# CIFAR-100 | Table 5: rank 4 to 64 | 4 min
name: rank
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
  - --data.test_episodes=1000
  - --data.val_episodes=300
  - --model.threshold=0  # Every query meets the part that is studied.
  - --trainer.max_epochs=4
  - ${args}
parameters:
  model.rank:
    values: [4, 8, 16, 32, 64]
