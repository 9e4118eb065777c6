# Omniglot | Conv-4 trained by MAML, 5-way 1-shot | 15 min
extends: omniglot_1shot
data:
  train_ways: null
  train_queries: 5
  train_episodes: 4000
  val_episodes: 300
model:
  head:
    class_path: maml
    init_args: {steps: 1, step_size: 0.6}
  centre: true
  normalize: true
