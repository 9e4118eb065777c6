# CIFAR-100 | Tables 1 and 13: the rival hyperbolic heads | 6 min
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
  - ${args}
parameters:
  model.head:
    values: [adaptive, protonet, hyperbolic_mlr, hnn++, busemann]
  model.lr:
    values: [0.001, 0.01, 0.03]
