"""The rows that every table has: the runs' trained heads, and the controls."""

from collections.abc import Iterator
from dataclasses import asdict

import torch

from hypmetric.experiments.evaluation.contest import SUPPORT, Contest, Entry, HeadScore, Role
from hypmetric.experiments.evaluation.methods import ScoredMethod
from hypmetric.experiments.evaluation.naming import ADAPTING, of_control, of_run
from hypmetric.models.model import Controls
from hypmetric.models.settings import ModelSettings
from hypmetric.selection.controls import tune_controls
from hypmetric.selection.making import build_head
from hypmetric.tasks.building import usual_controls

UNTUNED = ("hyperbolic", "euclidean", "cosine", "logistic")  # The controls where there is no validation data.


def _tuned_controls(contest: Contest, method: ScoredMethod) -> list[Entry]:
    """Return a run's controls for this shape, or those of an encoder alone if the target has validation data."""
    origin = method.origin

    def entries(controls: Controls, but: str | None = None) -> list[Entry]:
        return [
            Entry(
                name, head, of_control(name, method), contest.tuned_on(method), options=controls.tuned[name]["options"]
            )
            for name, head in controls.heads().items()
            if head.can.episodes and name != but
        ]

    if origin is None:
        fold = contest.validation(method)
        if fold is None:
            return []
        tuned = tune_controls(usual_controls(episodic=True), asdict(ModelSettings()), fold, {}, contest.device)
        return entries(Controls(tuned, None, fold.features.shape[1], {}))
    contest.notes += origin.tune_for(contest.data.settings, contest.device)
    contest.notes += contest.target.caveats(origin)
    if method.trained_encoder:
        contest.notes.append(f"{method.label} trained its encoder, so the features of its controls were shaped for it.")
    model = origin.task.built
    if model.awaits_controls:
        return []
    itself = method.head if model.options is not None else None  # A head with nothing to learn is that very control.
    return entries(model.controls, but=itself)


@torch.no_grad()
def heads_and_controls(contest: Contest, field: list[ScoredMethod]) -> Iterator[HeadScore]:
    """Score each method's head, and those of its controls that no other method has brought."""
    bringer: dict[tuple[object, ...], ScoredMethod] = {}  # For each control, the first method that has it.
    for method in field:
        origin, tuned, tuned_on = method.origin, _tuned_controls(contest, method), contest.tuned_on(method)
        seed = origin and origin.task.seed
        entries = [one for one in tuned if bringer.setdefault((method.family, one.name, seed), method) is method]
        if origin is not None:
            trained = origin.task.built.head_for_new_classes()
            entries.insert(0, Entry(method.head, trained, of_run(method), tuned_on, Role.RUN, learned=True))
        yield from contest.score(method, entries)

        # Settings from another domain may suit this one badly, so there the controls also get to adapt.
        at_home = origin is None or origin in contest.target.cuts
        if (not tuned or not at_home) and bringer.setdefault((method.features, SUPPORT), method) is method:
            dim = contest.use(method).dim
            plain = [
                Entry(name, build_head(name, {}, dim), of_control(name, method, bool(tuned)), SUPPORT)
                for name in (ADAPTING if tuned else UNTUNED)
            ]
            yield from contest.score(method, plain, contest.by_support(method))
