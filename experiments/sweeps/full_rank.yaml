# CIFAR-100 | Table 5: full rank beside 16, on a short schedule | 6 min
name: full_rank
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
  - --data.test_episodes=200
  - --data.val_episodes=40
  - --model.threshold=0  # Every query meets the part that is studied.
  - --data.train_ways=10
  - --data.train_queries=2
  - --trainer.max_epochs=1
  - --data.train_episodes=160
  - ${args}
parameters:
  model.rank:
    values: [16, 512]
