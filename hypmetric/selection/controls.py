"""Tuning the controls on validation data.

Every control first tries every feature preparation, and then its own options with the best one. One that iterates then
tries the preparations again. The trained head takes one control's preparation, so no control has had less choice than
the head. A control with weights is trained on the base classes for each try. Tuned controls are kept in the cache.
"""

import copy
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch

from hypmetric.errors import require
from hypmetric.files.storage import cache_entry, digest, holding
from hypmetric.formats import checkpoints
from hypmetric.heads.base import Head
from hypmetric.heads.batches import MOST_TRAINING_SHOTS, Episodes, LaterClasses, OpenEpisodes, UnevenEpisodes
from hypmetric.heads.preparation import Preparation, preparations_to_try
from hypmetric.heads.uneven_support import why_not_uneven
from hypmetric.runtime.console import log, progress
from hypmetric.runtime.randomness import seeded
from hypmetric.selection.grids import Options
from hypmetric.selection.making import (
    OwnHeads,
    asks_about_classes,
    build_head,
    method_of,
    options_to_try,
    training_options,
)
from hypmetric.selection.own_controls import class_path_of
from hypmetric.selection.search import Candidate, Training, Trial, search
from hypmetric.selection.table import HEADS, needs_episodes
from hypmetric.selection.training import Budget, train_on_episodes, train_whole_budget
from hypmetric.splits.folds import Fold

SCREENING_SAMPLE = 10_000  # Training features for comparing preparations in classification.
SCREENING_STEPS = 50  # Training steps for comparing preparations under the controls that have weights.
FEW_EPISODES = 400  # Validation episodes for the controls that iterate or train.
UNEVEN_EPISODES = 40  # For all controls, where each may have twenty times the support of a five-shot one.
CONTROL_FILE = "control.pt"
DECIDING_CODE = ("baselines", "geometry", "heads", "models", "selection", "splits")  # What tuning rests on.


class Tuned(NamedTuple):
    """A control's winning options, its validation accuracy in percent, and its state dict.

    One of the user's that has asked about the ``TrainingClasses`` also has those, as a dictionary.
    """

    options: Options
    validation: float
    state: dict[str, Any]
    training_classes: dict[str, Any] | None = None


def with_few_episodes(fold: Fold) -> Fold:
    """Return the fold with as many validation episodes as a costly head is tuned on."""
    count = UNEVEN_EPISODES if isinstance(fold.held_out, UnevenEpisodes) else FEW_EPISODES
    return replace(fold, held_out=fold.held_out.first(count)) if isinstance(fold.held_out, Episodes) else fold


class _Tuner:
    """The search for some controls on one validation split."""

    def __init__(
        self, names: list[str], settings: Mapping[str, Any], fold: Fold, own: OwnHeads, budget: Budget
    ) -> None:
        self.settings, self.fold, self.own, self.budget = settings, fold, own, budget
        self.merit = Trial.open_set_merit if isinstance(fold.held_out, OpenEpisodes) else Trial.accuracy
        self.dim = fold.features.shape[1]
        self.preparations = preparations_to_try(self.dim, fold.blocks, settings)
        self.methods = {name: method_of(name, settings, self.dim, own, fold.training_classes) for name in names}
        self.grids = {name: options_to_try(method, settings) for name, method in self.methods.items()}
        self._fitted: dict[str, list[Head]] = {name: [] for name in names}  # Each control's whole fits so far.

    def _untuned(self, name: str, options: Options) -> Head:
        with seeded(0):
            return build_head(name, options, self.dim, own=self.own, training=self.fold.training_classes).eval()

    def set_aside_unfit(self) -> dict[str, Tuned]:
        """Drop the options under which a user's control cannot take uneven episodes, if the fold has those.

        Return the controls that have none left, untuned. Whoever scores such episodes leaves them out.
        """
        unfit = {}
        for name, grid in self.grids.items():
            if name in HEADS or not isinstance(self.fold.held_out, UnevenEpisodes):
                continue
            self.grids[name] = [one for one in grid if not why_not_uneven(self._untuned(name, one), self.dim)]
            if not self.grids[name]:
                unfit[name] = Tuned(grid[0], 0.0, self._untuned(name, grid[0]).state_dict())
        return unfit

    def is_costly(self, name: str) -> bool:
        """Return whether the control iterates or trains, so that it is tuned on fewer episodes."""
        return self.methods[name].head.iterates or self.methods[name].trains

    def candidate(self, name: str, preparation: Preparation | None, options: Options, rough: bool) -> Candidate:
        """Return one way to make the control ``name``. A ``rough`` fit serves only to compare preparations."""
        return Candidate(name, preparation, partial(self._make, name, options, rough), options)

    def _make(self, name: str, options: Options, rough: bool, training: Training) -> Head:
        method, held_out = self.methods[name], self.fold.held_out
        with seeded(self.budget.seed if method.trains else 0):
            head = build_head(name, options, self.dim, own=self.own, training=self.fold.training_classes)
            head = head.to(training.features.device)
            budget = self.budget._replace(steps=min(SCREENING_STEPS, self.budget.steps)) if rough else self.budget
            if isinstance(held_out, LaterClasses):
                if head.has_weights:
                    shots = min(int(held_out.added.bincount().max()), int(training.labels.bincount().median()) - 1)
                    shots = max(min(shots, MOST_TRAINING_SHOTS), 1)
                    head = train_whole_budget(head, training, shots, budget, *training_options(name, options))
                base = training.sample(SCREENING_SAMPLE) if rough else (training.points, training.labels)
                return head.fit_classes(*base)
            if isinstance(held_out, Episodes):  # Each episode brings its own support set.
                remedy = "Remove it from model.controls."
                require(head.can.episodes, f"The {name} control is for classification. {remedy}")
                if not head.has_weights:
                    return head
                return train_on_episodes(head, training, held_out, budget, *training_options(name, options))
        require(not head.has_weights, needs_episodes(name))
        if rough:
            return head.fit_classes(*training.sample(SCREENING_SAMPLE))
        head.take_start(self._fitted[name])
        self._fitted[name].append(head)
        return head.fit_classes(training.points, training.labels)

    def _search(self, candidates: list[Candidate], description: str) -> dict[str, Trial]:
        return search(progress(candidates, description), [self.fold], self.merit)

    def _best_preparations(self, options: dict[str, Options]) -> dict[str, Preparation | None]:
        """Try every preparation for each control, under one set of its options."""
        if len(self.preparations) == 1:
            return dict.fromkeys(options, self.preparations[0])
        tried = [self.candidate(name, one, options[name], True) for one in self.preparations for name in options]
        if self.settings["power"] is None:  # PT-MAP's paper takes square roots, so all of its kind may.
            roots = [replace(one, power=0.5) for one in self.preparations if one.power != 1 and one.whiten < 0.5]
            names = [name for name in options if self.methods[name].head.can.transductive]
            tried += [self.candidate(name, one, options[name], True) for one in roots for name in names]
        best = self._search(tried, "Choosing feature preparation")
        return {name: trial.candidate.preparation for name, trial in best.items()}

    def _best_options(self, chosen: dict[str, Preparation | None]) -> dict[str, Trial]:
        """Try each control's grid of options, under one preparation."""
        tried = [
            self.candidate(name, one, options, False) for name, one in chosen.items() for options in self.grids[name]
        ]
        return self._search(tried, "Tuning the controls")

    def tune(self, names: list[str]) -> dict[str, Trial]:
        """Return each control's best trial."""
        chosen = self._best_preparations({name: self.grids[name][0] for name in names})
        best = self._best_options(chosen)
        iterating = [name for name in names if self.methods[name].head.iterates]
        if iterating:
            again = {name: best[name].candidate.options for name in iterating}
            moved = {name: one for name, one in self._best_preparations(again).items() if one != chosen[name]}
            for name, trial in self._best_options(moved).items():
                best[name] = max(best[name], trial, key=self.merit)
        further = [
            self.candidate(name, trial.candidate.preparation, options, False)
            for name, trial in best.items()
            for winner, options in self.methods[name].further
            if winner == trial.candidate.options
        ]
        for name, trial in self._search(further, "Trying one more setting").items():
            best[name] = max(best[name], trial, key=self.merit)
        return best


@cache
def code_digest() -> str:
    """Hash the code that tunes the controls. A version number would not notice an edit or a pull."""
    sources = sorted(path for name in DECIDING_CODE for path in (Path(__file__).parents[1] / name).rglob("*.py"))
    return digest(*(path.read_bytes() for path in sources), version("torch"), version("scikit-learn"))


def data_digest(fold: Fold, device: torch.device) -> str:
    """Hash a fold that is on the CPU, and the kind of device that is to tune on it."""
    tensors = (fold.features, fold.labels, *(field for field in fold.held_out if field is not None))
    return digest(device.type, *(tensor.contiguous().numpy().data for tensor in tensors))


def stored_or_locked(folder: Path, locks: ExitStack) -> dict[str, Any] | None:
    """Return what a cache entry holds, once any run that is tuning it has done so. If it is empty, take its lock."""
    stored = checkpoints.load_cached(folder / CONTROL_FILE, "control")
    if stored:
        return stored
    locks.enter_context(holding(folder))
    return checkpoints.load_cached(folder / CONTROL_FILE, "control")


def tune_controls(
    names: list[str],
    settings: Mapping[str, Any],
    fold: Fold,
    own: OwnHeads,
    device: torch.device,
    budget: Budget | None = None,
) -> dict[str, Tuned]:
    """Tune each control on the device, unless the cache has it. One with weights is trained within the ``budget``.

    The user's own are never cached, as their code may have changed.
    """
    fold = with_few_episodes(fold) if isinstance(fold.held_out, UnevenEpisodes) else fold
    tuner = _Tuner(names, settings, fold, own, budget or Budget())
    data = data_digest(fold, device)
    folders, found = {}, tuner.set_aside_unfit()
    for name in filter(HEADS.__contains__, names):
        key = digest(code_digest(), data, name, tuner.grids[name], list(map(asdict, tuner.preparations)))
        key = digest(key, tuner.budget) if HEADS[name].trains else key
        folders[name] = cache_entry("controls", key, about=f"the tuned {name} control")
    with ExitStack() as locks:
        for name in sorted(folders):  # In one order, so that two runs never wait for each other.
            stored = stored_or_locked(folders[name], locks)
            if stored:
                found[name] = Tuned(*(stored[field] for field in Tuned._fields))
        for costly in (False, True):
            missing = [name for name in names if name not in found and tuner.is_costly(name) == costly]
            if not missing:
                continue
            tuner.fold = (with_few_episodes(fold) if costly else fold).to(device)
            log.info("Tuning %s on validation data.", ", ".join(missing))
            for name, trial in tuner.tune(missing).items():
                state = copy.deepcopy(trial.head).cpu().state_dict()  # Other heads may share its preparation.
                found[name] = Tuned(trial.candidate.options, 100 * trial.accuracy(), state)
                if name in folders:
                    checkpoints.save(found[name]._asdict(), folders[name] / CONTROL_FILE, "control")
    for name in names:
        if name not in HEADS and fold.training_classes is not None and asks_about_classes(own[class_path_of(name)]):
            found[name] = found[name]._replace(training_classes=fold.training_classes._asdict())
    return {name: found[name] for name in names}


@torch.no_grad()
def fitted_anew(
    name: str, tuned: Tuned, settings: Mapping[str, Any], fold: Fold, own: OwnHeads, budget: Budget
) -> Head:
    """Fit a control, with the preparation and the options that were ``tuned``, to this fold's training features."""
    steps = Preparation(**tuned.state["preparation._extra_state"])
    candidate = _Tuner([name], settings, fold, own, budget).candidate(name, steps, tuned.options, rough=False)
    return candidate.fit(Training(steps, fold.features, fold.labels, fold.spectra))
