"""The rows that ``--methods`` adds: heads of the table, tuned as the controls are, and ours in its learned space."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from hypmetric.errors import listing
from hypmetric.experiments.evaluation.contest import SUPPORT, Contest, Entry, HeadScore, Role
from hypmetric.experiments.evaluation.lineup import ADAPTIVE, OURS, Lineup
from hypmetric.experiments.evaluation.methods import ScoredMethod
from hypmetric.experiments.evaluation.naming import in_learned_space, of_control
from hypmetric.experiments.evaluation.support_sets import TOGETHER, changed_one_by_one, into_space_of
from hypmetric.heads.base import Head
from hypmetric.heads.batches import Episodes
from hypmetric.heads.support_shaped import SupportShapedHead
from hypmetric.models.model import Controls
from hypmetric.models.settings import ModelSettings
from hypmetric.runtime.console import log
from hypmetric.scoring.probes import embeddings
from hypmetric.selection.controls import tune_controls, with_few_episodes
from hypmetric.selection.making import asks_about_classes, build_head, method_of, options_to_try
from hypmetric.selection.own_controls import class_path_of
from hypmetric.selection.table import HEADS, Method
from hypmetric.selection.training import Budget
from hypmetric.splits.folds import Fold

DEFAULTS = f"{SUPPORT}, with its defaults"
ROWS = 4096  # Features that are mapped into a learned space at once.


def _budget(method: ScoredMethod) -> Budget:
    return method.origin.task.built.budget if method.origin else Budget()


def _longest_of_each_seed(members: list[ScoredMethod]) -> list[ScoredMethod]:
    """Return for each seed the run that has had the most training, which its trained rivals are to have too."""
    seeds = dict.fromkeys(method.seed for method in members)
    of_seeds = ([method for method in members if method.seed == seed] for seed in seeds)
    return [max(runs, key=lambda method: (method.origin is not None, _budget(method).steps)) for runs in of_seeds]


class _Rivals:
    """The lineup's heads on the features of one method's encoder.

    Attributes:
        best_transductive: The transductive rival that validated best, if any was validated.
    """

    def __init__(self, contest: Contest, method: ScoredMethod, lineup: Lineup) -> None:
        self.contest, self.method, self.lineup = contest, method, lineup
        settings = method.origin.task.settings if method.origin else ModelSettings()
        self.settings = asdict(settings) | {"controls": lineup.entries}
        self.best_transductive: str | None = None

    @cached_property
    def fold(self) -> Fold | None:
        """The data to tune on, if there is any."""
        return self.contest.validation(self.method)

    def _rows(self, names: list[str]) -> dict[str, Method]:
        """Return the heads' rows, less those that need training if there is nothing to train on, which get a note."""
        contest, fold, own = self.contest, self.fold, self.lineup.own
        shots = contest.setting.usual_shots
        can_train = fold is not None and int((fold.labels.bincount() > shots).sum()) >= 2
        dim, classes = contest.use(self.method).dim, fold.training_classes if fold else None
        buildable = [
            name for name in names if name in HEADS or fold or not asks_about_classes(own[class_path_of(name)])
        ]
        rows = {name: method_of(name, self.settings, dim, own, classes) for name in buildable}
        trained = [name for name in names if name not in rows or rows[name].trains]
        if trained and not can_train:
            episodes = f"{shots}-shot episodes"
            lacks = f"{contest.tuned_on(self.method)} has no training and validation classes for {episodes}"
            left_out = listing(trained, len(trained))
            contest.notes.append(f"{lacks}, so these are left out on {contest.target.name}: {left_out}.")
            return {name: row for name, row in rows.items() if not row.trains}
        tested = set(contest.target.splits.classes("test"))
        if trained and classes and self.method.origin is None and not tested.isdisjoint(classes.names):
            contest.notes.append(
                f"{contest.target.name}: test classes are among those that trained {listing(trained)}."
            )
        return rows

    def _tuned(self, rows: dict[str, Method], fold: Fold) -> Controls:
        """Tune the heads on ``fold``, apart from those with weights, which are always validated on even queries.

        They answer each query alone, so its neighbours' classes are nothing to them, and one cached training then
        serves every ``--imbalance``.
        """
        own, device = self.lineup.own, self.contest.device
        trained = [name for name, row in rows.items() if row.trains]
        tuned = tune_controls([name for name in rows if name not in trained], self.settings, fold, own, device)
        if trained:
            even = self.contest.validation(self.method, even=True) or fold
            tuned |= tune_controls(trained, self.settings, even, own, device, _budget(self.method))
        return Controls({name: tuned[name] for name in rows}, None, fold.features.shape[1], own)

    def _at_defaults(self, rows: dict[str, Method]) -> dict[str, Head]:
        """Build the heads untuned. The user's own get the first options of their grids."""
        dim = self.contest.use(self.method).dim
        options = {name: {} if name in HEADS else options_to_try(row, self.settings)[0] for name, row in rows.items()}
        return {name: build_head(name, options[name], dim, own=self.lineup.own) for name in rows}

    def scores(self, names: list[str], scored: set[str]) -> list[HeadScore]:
        """Score the heads that are not ``scored`` yet. Transductive ones are validated even if they are."""
        contest, method = self.contest, self.method
        transductive = [name for name in names if name in HEADS and HEADS[name].head.can.transductive and name != OURS]
        names = [name for name in names if name not in scored or name in transductive]
        if not names:
            return []
        rows, options = self._rows(names), dict[str, Any]()
        if self.fold is None:
            heads, tuned_on, preparing = self._at_defaults(rows), DEFAULTS, contest.by_support(method)
        else:
            controls = self._tuned(rows, self.fold)
            validated = {name: controls.tuned[name]["validation"] for name in transductive}
            self.best_transductive = max(validated, key=validated.__getitem__, default=None)
            heads, tuned_on, preparing = controls.heads(), contest.tuned_on(method), None
            options = {name: tuned["options"] for name, tuned in controls.tuned.items()}
        roles = dict.fromkeys(heads, Role.RIVAL) | {OURS: Role.OURS}
        entries = [
            Entry(name, head, of_control(name, method), tuned_on, roles[name], options=options.get(name))
            for name, head in heads.items()
            if name not in scored
        ]
        if entries:
            log.info("Scoring %s.", listing(entry.name for entry in entries))
        return contest.score(method, entries, preparing)


@torch.no_grad()
def _in_learned_space(contest: Contest, run: ScoredMethod, rival: str | None) -> list[HeadScore]:
    """Score our transductive head in this run's space. A ``rival`` there shows how much the space alone earns."""
    assert run.origin is not None
    trained, width = run.origin.task.head.to(contest.device).eval(), run.origin.task.settings.embedding_dim

    to_learned_space = partial(embeddings, trained)

    def mapped(features: Tensor, step: Callable[[Tensor], Tensor]) -> Tensor:
        prepared = (trained.preparation(some.to(contest.device)) for some in features.split(ROWS))
        return torch.cat([step(points).cpu() for points in prepared])

    def in_space(batch: Episodes, together: int = TOGETHER) -> Iterable[Episodes]:
        if not isinstance(trained, SupportShapedHead):
            return [batch._replace(inputs=mapped(batch.inputs, to_learned_space))]
        embedded = batch._replace(inputs=mapped(batch.inputs, trained.to_own_space))
        return changed_one_by_one(embedded, into_space_of(trained), together)

    fold = contest.validation(run)
    if fold is None:
        heads, tuned_on = (
            {OURS: build_head(OURS, {}, width or run.origin.task.built.dim)},
            "nothing: it has its defaults",
        )
    else:  # The steps of preparation that the run has pinned are part of its space, so none is pinned again.
        held_out = with_few_episodes(fold).held_out
        assert isinstance(held_out, Episodes)
        (episodes,) = in_space(held_out, together=len(held_out.ids))
        fold = Fold(mapped(fold.features, to_learned_space), fold.labels, episodes)
        tuned = tune_controls([OURS, rival] if rival else [OURS], asdict(ModelSettings()), fold, {}, contest.device)
        heads = Controls(tuned, None, fold.features.shape[1], {}).heads()
        tuned_on = contest.tuned_on(run)
    entries = [
        Entry(name, head, in_learned_space(name, run), tuned_on, Role.OURS if name == OURS else Role.ASIDE, True)
        for name, head in heads.items()
    ]
    return contest.score(run, entries, in_space)


def further_methods(
    contest: Contest, field: list[ScoredMethod], lineup: Lineup, scores: list[HeadScore]
) -> Iterator[HeadScore]:
    """Score the ``lineup`` once on each set of features, apart from the heads that ``scores`` has already.

    A head with weights is trained and scored once for each seed, as the runs were.
    """
    for features in dict.fromkeys(method.features for method in field):
        members = [method for method in field if method.features == features]
        spaces = [method for method in members if method.head == ADAPTIVE and OURS in lineup.names]
        labels = {score.entry.naming.label for score in scores if not score.entry.learned}
        scored = {name for name in lineup.names if of_control(name, members[0]).label in labels}
        if not spaces:  # A run with nothing to learn is that very method. Ours would still need it as a rival.
            scored |= {run.head for run in members if run.origin and run.origin.task.built.options is not None}
        names = [name for name in lineup.names if name != OURS or not spaces]
        first, *other_seeds = _longest_of_each_seed(members)
        rivals = _Rivals(contest, first, lineup)
        on_encoder = rivals.scores(names, scored)
        yield from on_encoder
        trained = [score.entry.name for score in on_encoder if score.entry.head.has_weights]
        for run in other_seeds:
            yield from _Rivals(contest, run, lineup).scores(trained, scored)
        for run in spaces:
            yield from _in_learned_space(contest, run, rivals.best_transductive)
