# CIFAR-100 | Tables 1 and 13: the rival hyperbolic heads | 8 min
name: heads
program: hypmetric
method: grid
metric:
  name: validate/accuracy
  goal: maximize
command:
  - ${env}
  - hypmetric
  - run
  - cifar100
  - --analysis=false
  - --trainer.max_epochs=4
  - --model.weight_decay=0.01  # The default would crush the rivals, which need higher rates.
  - ${args}
parameters:
  model.head:
    values: [adaptive, hyp_protonet, hyperbolic_mlr, hnn++, busemann]
  model.lr:
    values: [0.002, 0.02, 0.1]
