"""What the rows of the table are called."""

from collections.abc import Iterator
from typing import NamedTuple

from hypmetric.errors import listing, require, suggestion
from hypmetric.experiments.evaluation.lineup import ADAPTIVE, OURS
from hypmetric.experiments.evaluation.methods import ScoredMethod
from hypmetric.selection.table import HEADS
from hypmetric.tasks.building import control_names, usual_controls

ADAPTING = ("cosine", "logistic")  # The controls that also adapt to each support set, far from a run's own data.


class Naming(NamedTuple):
    """A row's name in CSV files and flags, its name in LaTeX and on the page, and where its method comes from."""

    label: str
    title: str
    source: str

    def set_apart(self, ours: bool) -> "Naming":
        """Return other names for a control, or for our transductive head, if a trained head has taken its label."""
        word = "tuned" if ours else "control"
        return Naming(f"{self.label}_{word}", f"{self.title} ({word})", self.source)


def _of_head(name: str, ending: str) -> Naming:
    title, source = (HEADS[name].title or name, HEADS[name].source) if name in HEADS else (name, "your own")
    return Naming(name + ending, title + ending, source)


def of_run(method: ScoredMethod) -> Naming:
    """Name a run's trained head."""
    usual = _of_head(method.head, method.label.removeprefix(method.head))
    return Naming(method.label, method.label, usual.source) if method.name else usual


def of_control(name: str, method: ScoredMethod, adapting: bool = False) -> Naming:
    """Name a head that is scored on the features of this method's encoder."""
    ending = "_support" if adapting else ""
    return _of_head(name, f"{ending} ({method.family})" if method.family else ending)


def in_learned_space(name: str, method: ScoredMethod) -> Naming:
    """Name a head that is scored in the space that this adaptive run has learned."""
    run = f" ({method.label})" if method.name else method.label.removeprefix(ADAPTIVE)
    if name != OURS:
        rival = _of_head(name, f" in the learned space{run}")
        return rival._replace(title=_of_head(name, f" in the space of {method.label}").title) if method.name else rival
    usual = _of_head(name, run)
    return usual._replace(title=f"{method.label}, transductive") if method.name else usual


def possible_rows(field: list[ScoredMethod], lineup: list[str]) -> Iterator[Naming]:
    """Yield the rows that one setting can have, before any is scored. Its data decides which of them it does have."""
    runs = {of_run(method).label for method in field if method.origin}

    def free(naming: Naming, name: str) -> Naming:
        return naming.set_apart(ours=name == OURS) if naming.label in runs else naming

    for method in field:
        if method.origin is not None:
            yield of_run(method)
            yield from (of_control(name, method, adapting=True) for name in ADAPTING)
        if method.head == ADAPTIVE and OURS in lineup:
            transductive = [name for name in lineup if name not in HEADS or HEADS[name].head.can.transductive]
            yield from (free(in_learned_space(name, method), name) for name in transductive)
        controls = usual_controls(episodic=True)
        if method.origin is not None:
            model = method.origin.task.built
            controls = control_names(model, episodic=True) if model.awaits_controls else list(model.controls.tuned)
        for name in (*controls, *lineup):
            if name not in HEADS or HEADS[name].head.can.episodes:
                yield free(of_control(name, method), name)


def label_of(against: str, rows: list[Naming]) -> str:
    """Return the label of the row that ``--against`` names by its label or its title."""
    labels = list(dict.fromkeys(row.label for row in rows))
    known = {row.title: row.label for row in rows} | {label: label for label in labels}
    remedy = f"Give --against one of {listing(labels, 40)}, or add the row with --methods or --model."
    require(against in known, f"No measured row is called '{against}'.{suggestion(against, known)} {remedy}")
    return known[against]
