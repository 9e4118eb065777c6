# CIFAR-100 | the Busemann head's own settings | 4 min
name: busemann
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
  - --model.head=busemann
  - --model.weight_decay=0.01
  - ${args}
parameters:
  model.busemann_penalty:
    values: [1, 10]  # A higher one learns more slowly, and ends at the same accuracy.
  model.lr:
    values: [0.0006, 0.002, 0.006]
