"""A run's embeddings, distances and curvatures as arrays, for the user's own figures."""

from dataclasses import asdict
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.modules import locate
from hypmetric.datamodules.settings import DataSettings
from hypmetric.errors import InputError, require
from hypmetric.experiments.evaluation.methods import open_run
from hypmetric.experiments.evaluation.targets import Target
from hypmetric.formats.checkpoints import in_run_folder
from hypmetric.heads.base import Head
from hypmetric.runtime.devices import choose_device
from hypmetric.runtime.loading import Indices
from hypmetric.tasks.features import FeatureProvider

QUERIES = 2048  # Images whose generated factors are held at once.


def _prototypes(head: Head, points: Tensor, labels: Indices, keeps_classes: bool) -> tuple[Tensor, Indices]:
    """Return prototypes ``[P, d]`` for embedded points ``[N, d]`` with their labels, and each one's class number."""
    stored = head.stored_prototypes(points.shape[1]) if keeps_classes else None
    if stored is not None:
        return stored.flatten(0, 1), np.arange(len(stored)).repeat(stored.shape[1])
    present = np.unique(labels)
    return torch.stack([head.stand_in_for(points[torch.from_numpy(labels == number)]) for number in present]), present


def _pairs(head: Head, points: Tensor, prototypes: Tensor) -> dict[str, Tensor]:
    """Compare embedded points ``[N, d]`` with prototypes ``[P, d]``, a few at a time. Each result is ``[N, P]``."""
    parts = [head.measure_pairs(some, prototypes) for some in points.split(QUERIES)]
    return {name: torch.cat([part[name].cpu() for part in parts]) for name in parts[0]}


def run_arrays(
    run: str | PathLike[str],
    data: str | PathLike[str] | None = None,
    *,
    device: str = "auto",
    trust_code: bool = False,
    trust_data: bool = False,
) -> dict[str, NDArray[Any]]:
    """Return what a trained head makes of ``N`` test images and ``P`` class prototypes, as NumPy arrays.

    A classification run that is given its own classes uses the prototypes that it has learned. Otherwise a class's
    prototype is the midpoint of all its test images.

    Args:
        run: A run's folder, or a checkpoint.
        data: A standard set's name or a path, as ``hypmetric evaluate`` takes them. By default the run's own data.
        device: ``cpu``, ``cuda`` or ``mps``. By default a GPU if there is one.
        trust_code: Whether to import a head, an encoder or a control of your own that the run names.
        trust_data: Whether a run of an earlier version may use data of which it cannot tell what it was trained on.

    Returns:
        The images' ``names`` and ``labels`` ``[N]``, and the ``prototype_labels`` ``[P]``, all as text.
            ``embeddings`` ``[N, d]`` and ``prototypes`` ``[P, d]`` in the head's own space, and their ``distances``
            ``[N, P]`` there. That space's ``curvature``, and whether those are ``tangent`` vectors. For the adaptive
            head the distances are adapted, and it also has each pair's ``curvatures`` and ``fixed_distances``.
    """
    origin, where = open_run(in_run_folder(Path(run).expanduser()), trust_code, trust_data), choose_device(device)
    task, head = origin.task, origin.task.head
    settings = origin.settings if data is None else locate(fspath(data), DataSettings())
    if settings is None:
        raise InputError(f"{run} does not say where its data is. Name the data (--data).")
    splits = Target(origin.name, settings, 0, [origin]).splits
    source = EpisodicData(seed=0, settings=settings, splits=splits)
    require(source.holds_features() or not task.on_features, f"{run} takes features, and not images.")
    features = FeatureProvider(source, task.encoder, where)
    require(
        features.dim == task.built.dim, f"The head takes {task.built.dim} features, not {features.dim}. Check the data."
    )
    head, classes, labels = head.to(where), np.array(splits.corpus.classes, dtype=str), splits.labels("test")
    keeps_classes = task.kind == "classification" and task.built.classes == splits.corpus.classes
    with torch.no_grad():
        points = head.to_own_space(head.preparation(features(splits.rows["test"]).to(where))).flatten(1)
        prototypes, owners = _prototypes(head, points, labels, keeps_classes)
        tensors = {"embeddings": head.in_learned_space(points), "prototypes": head.in_learned_space(prototypes)}
        remedy = "If they are tangent vectors, declare Space(c, tangent=True)."
        require(head.embedding_space.holds(points), f"The head's embeddings lie outside its ball. {remedy}")
        tensors |= _pairs(head, points, prototypes)
    space = {name: np.array(value) for name, value in asdict(head.embedding_space).items()}
    names = np.array([splits.corpus.name(row) for row in splits.rows["test"]], dtype=str)
    text = {"names": names, "labels": classes[labels], "prototype_labels": classes[owners]}
    return text | {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()} | space
