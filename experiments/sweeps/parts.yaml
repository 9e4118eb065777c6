# CIFAR-100 | What the shared map, the projection and the curvature each earn among 100 classes | 5 min
name: parts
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
  variant:
    values: [adaptive, no_map, no_projection, projection_only, no_generator]
