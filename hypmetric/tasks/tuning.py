"""Choosing each control's feature preparation and setting on validation data.

Every control tries every recipe, then its own settings with its best recipe. The trained head takes one
control's recipe, so no control has had less choice than it.
"""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from hypmetric import __version__, checkpoints
from hypmetric.console import log, progress
from hypmetric.heads.base import Head
from hypmetric.heads.build import CONTROLS, control_options
from hypmetric.heads.preparation import FeaturePreparation, Recipe, candidates
from hypmetric.heads.settings import ModelSettings
from hypmetric.storage import cache_entry, digest, write_json
from hypmetric.tasks.batches import Episodes, TuningSet

SCREENING_SAMPLE = 10_000  # Training features for comparing recipes under the controls that are slow to fit.
SLOW = ("logistic", "mlp")


class _Prepared:
    """The tuning set under one recipe."""

    def __init__(self, recipe: Recipe, data: TuningSet) -> None:
        self.data = data
        self.preparation = FeaturePreparation().fit(recipe, data.features, data.labels)
        self.validation = self.preparation(data.validation.inputs)
        self.training = None if isinstance(data.validation, Episodes) else self.preparation(data.features)

    def accuracy(self, head: Head, rows: Tensor | slice = slice(None)) -> float:
        """Fit the head on these training rows, where there are classes to fit, and validate it."""
        batch = self.data.validation
        if isinstance(batch, Episodes):
            predicted = head.episodes(self.validation, batch.support, batch.queries).logits.argmax(-1)
        else:
            assert self.training is not None
            head.fit_classes(self.training[rows], self.data.labels[rows])
            predicted = torch.cat([head.classify(chunk).logits.argmax(-1) for chunk in self.validation.split(1024)])
        return float((predicted == batch.labels).double().mean())


def _screening_rows(labels: Tensor) -> Tensor:
    """The same share of every class, and at least one of each."""
    members = labels.argsort(stable=True).split(labels.bincount().tolist())
    return torch.cat([rows[:: max(len(labels) // SCREENING_SAMPLE, 1)] for rows in members])


@torch.no_grad()
def _search(names: list[str], recipes: list[Recipe], settings: ModelSettings, data: TuningSet) -> dict[str, Any]:
    screened: dict[str, dict[Recipe, float]] = {name: {} for name in names}
    sample = _screening_rows(data.labels)
    for recipe in progress(recipes if len(recipes) > 1 else [], "Choosing feature preparation"):
        prepared = _Prepared(recipe, data)
        for name in names:
            head = CONTROLS[name](**control_options(name, settings)[0])
            screened[name][recipe] = prepared.accuracy(head, sample if name in SLOW else slice(None))
    found = {}
    for name in progress(names, "Tuning the controls"):
        prepared = _Prepared(max(recipes, key=lambda recipe: screened[name].get(recipe, 0)), data)
        heads = [(CONTROLS[name](**options), options) for options in control_options(name, settings)]
        accuracies = [prepared.accuracy(head) for head, _ in heads]
        head, options = heads[accuracies.index(max(accuracies))]
        head.preparation = prepared.preparation
        found[name] = {"options": options, "validation": 100 * max(accuracies), "state": head.state_dict()}
    return found


def recipes_for(settings: ModelSettings, dim: int) -> list[Recipe]:
    """The preparations to try, given the steps that the settings pin."""
    return candidates(dim, **{step: getattr(settings, step) for step in asdict(Recipe())})


def tune_controls(names: list[str], settings: ModelSettings, data: TuningSet) -> dict[str, dict[str, Any]]:
    """Each control's ``options``, ``validation`` accuracy and ``state``, remembered in the cache."""
    recipes = recipes_for(settings, data.features.shape[1])
    folders, found = {}, {}
    for name in names:
        options = control_options(name, settings)
        folders[name] = cache_entry("controls", digest(__version__, data.key, name, options, [*map(asdict, recipes)]))
        found[name] = checkpoints.load_cached(folders[name] / "control.pt", "control") or {}
    if missing := [name for name in names if not found[name]]:
        log.info("Tuning %s on validation data.", ", ".join(missing))
        for name, control in _search(missing, recipes, settings, data).items():
            checkpoints.save(control, folders[name] / "control.pt", "control")
            write_json(folders[name] / "about.json", {"about": f"the tuned {name} control"})
            found[name] = control
    return {name: {key: found[name][key] for key in ("options", "validation", "state")} for name in names}
