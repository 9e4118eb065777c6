# CIFAR-100 | hyperbolic and Euclidean prototypes in few dimensions | 30 min
name: dimensions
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
  - --variant=fixed  # One linear map, and then the distance to each class's midpoint.
  - --analysis=false
  - --model.controls=[logistic]
  - --model.threshold=0
  - --model.temperature=0.2
  - --model.dropout=0
  - --model.label_smoothing=0
  - --model.weight_decay=0  # The points are free to move outwards, where the ball's curvature acts.
  - --trainer.max_epochs=6
  - ${args}
parameters:
  model.embedding_dim:
    values: [2, 8, 32]
  model.geometry:
    values: [hyperbolic, euclidean]
  model.scale:  # How far out the points start. In the ball, three times as far is nine times the curvature.
    values: [1, 3]
  model.lr:
    values: [0.002, 0.006]
  seed_everything:
    values: [0, 1, 2]
