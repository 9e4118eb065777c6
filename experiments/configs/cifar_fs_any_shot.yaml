# CIFAR-100 | ImageNet ResNet-18, any ways and shots | 6 min
extends: cifar_fs_1shot
data:
  protocol: any_shot
  train_episodes: 50
  episodes_per_step: 1
  val_episodes: 100
  test_episodes: 600
