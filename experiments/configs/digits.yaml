# scikit-learn's digits | classification on plain pixels; needs no download | 20 s
extends: _classification
data:
  dataset: digits
  val_fraction: 0.2
  batch_size: 64
encoder:
  name: identity
  size: 8
trainer:
  max_epochs: 20
with_a_network:  # These apply once you name another encoder, or set anything of `pretrain`.
  encoder: {name: lenet, size: 16}
  pretrain: {epochs: 6, batch_size: 32, lr: 0.03, augmentation: none}
