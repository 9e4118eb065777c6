"""How far an accuracy would move with other test classes of the same kind.

A mistake takes two classes: the true one, and the one that was answered. So the accuracy is nearly a mean over pairs of
classes, a U-statistic, whose variance comes from what each class adds on both sides.
"""

import math

from torch import Tensor

from hypmetric.heads.batches import NONE

LEAST_CLASSES = 3  # Two classes have all their mistakes in common, so they show no spread.


def class_effects(labels: Tensor, answers: Tensor) -> Tensor:
    """Return for each tested class the mistakes that it has a part in, for each of its queries, ``[C]``.

    ``labels`` and ``answers`` are the data set's class numbers, ``[E, Q]``. Every episode weighs the same.
    """
    known = labels != NONE
    weights = (known / known.sum(-1, keepdim=True).double())[known]
    labels, answers = labels[known], answers[known]
    mistakes, count = weights * (labels != answers), int(labels.max()) + 1
    asked = labels.bincount(weights)
    involved = labels.bincount(mistakes) + answers.bincount(mistakes, count)[:count]
    return involved[asked > 0] / asked[asked > 0]


def class_interval(effects: Tensor) -> float | None:
    """Return the 95% interval's half-width in points, from one head's ``class_effects`` or two heads' difference."""
    from scipy.special import stdtrit

    if len(effects) < LEAST_CLASSES:
        return None
    return float(100 * stdtrit(len(effects) - 1, 0.975) * float(effects.std()) / math.sqrt(len(effects)))
