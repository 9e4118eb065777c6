# The head as the paper describes it: no bottleneck, plain midpoints, and mining at 0.96 in training and test.
# The paper gives no feature scale, temperature or optimiser for the head, so those are ours.
model:
  rank: 16
  hidden: null
  shared_projection: false
  support_metric: false
  restore_radius: 0
  threshold: 0.96
  mine_in_training: true
  power: 1
  normalize: false
  centre: false
  whiten: 0
  lr: 1e-4
  weight_decay: 0.1
