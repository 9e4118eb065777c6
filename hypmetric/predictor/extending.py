"""Adding examples to a classifier that has kept only its prototypes: one of format 1, or one from a run."""

from dataclasses import replace

import torch

from hypmetric.errors import require
from hypmetric.models.model import Model
from hypmetric.predictor.predictor import Predictor
from hypmetric.predictor.support import Support


@torch.no_grad()
def with_more_prototypes(old: Predictor, added: Support) -> Predictor:
    """Add examples, keeping the head and its preparation. An old prototype counts as an average class's examples."""
    require(
        not old.head.learns_classes,
        "That model learned its classes from photos that it has not kept. Give them all with --support instead.",
    )
    names, weight = list(map(str, old.classes)), max(round(old.calibration.held_out / len(old.classes)), 1)
    new_points = old.head.beside_stored_classes(old.head.preparation(added.features))
    points = torch.cat([old.head.classes.repeat_interleave(weight, 0), new_points])
    labels = [name for name in names for _ in range(weight)] + added.labels
    both = Support(points, labels, [], [], {}, dict(zip(names, old.tree.parents, strict=True)) | added.parents)
    head = old.head.for_new_classes()
    head.store_summaries(points, both.numbers())
    for number, name in enumerate(both.classes):
        if name not in added.labels:  # A midpoint of itself would be the same only up to rounding.
            head.classes[number] = old.head.classes[names.index(name)]
    unestimated = replace(old.calibration, accuracy=None, interval=None, untested=(), held_out=len(labels))
    parents = [both.parents.get(name, ()) for name in both.classes]
    model = Model(old.encoder, head, old.settings, old.dim, both.classes, unestimated)
    model.training_classes = old.training_classes
    return Predictor(model, parents)
