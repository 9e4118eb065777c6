"""The ``Model`` that tasks and the predictor share, its settings and its stored form."""
