"""Pooling the scores of one setting into the rows of the table."""

from statistics import fmean, stdev
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hypmetric.datamodules.settings import STANDARD
from hypmetric.experiments.evaluation.contest import HeadScore, Role, Tested
from hypmetric.experiments.evaluation.naming import Naming
from hypmetric.experiments.evaluation.setting import Setting
from hypmetric.experiments.records.pooling import described, untrained_mark
from hypmetric.scoring.class_noise import class_interval
from hypmetric.scoring.intervals import interval, wilson_interval
from hypmetric.scoring.noise import Difference, RunScore, difference
from hypmetric.scoring.summary import as_run

FEW_IMAGES = 100  # With fewer distinct queries, the luck of the images outweighs that of the episodes by far.


class Row(NamedTuple):
    """One line of ``table.csv``. Figures are in percent. A quoted row has only those that its file gives."""

    dataset: str
    ways: int | None
    shots: int | None
    head: str
    accuracy: float
    ci95: float | None
    runs: int | None = None
    spread: float | None = None  # The standard deviation over the runs.
    gain: float | None = None  # A run's or our transductive head's accuracy less that of its best rival, `over`.
    gain_ci95: float | None = None
    over: str | None = None
    encoder: str = ""
    tuned_on: str = ""
    episodes: int | None = None
    queries: int | None = None
    untrained: int | None = None  # How many of a trained head's runs kept the untrained one.
    transductive: bool = False
    source: str = ""
    title: str = ""
    imbalance: float | None = None
    images: int | None = None
    query_images: int | None = None
    images_low: float | None = None  # Wilson's 95% interval of the accuracy, for so many query images.
    images_high: float | None = None
    against: str | None = None
    difference: float | None = None  # This row's accuracy less that of `against`, paired.
    difference_ci95: float | None = None
    kinds_differ: bool | None = None  # Whether just one of the two is transductive.
    quoted: bool = False
    leakage: bool | None = None  # Whether the encoder or the head was trained on classes of the test.
    counts_training: bool | None = None  # Whether the intervals of its gain and difference count training's noise.
    precision: str = ""  # The arithmetic in which its encoder has made the features.
    options: str = ""  # Those that validation has chosen for a control or a method.
    protocol: str = STANDARD
    ci95_classes: float | None = None  # The interval over the choice of the test classes,
    gain_ci95_classes: float | None = None  # and that of the gain.
    parameters: int | None = None  # The head's trained weights.
    ms_per_episode: float | None = None
    auroc: float | None = None  # In open-set episodes, how well the unknown queries are found.
    auroc_ci95: float | None = None
    aupr: float | None = None
    precision_at_90: float | None = None
    session: int | None = None  # Under `incremental`, with 0 for the base session,
    base: float | None = None  # the accuracy on the base classes' images,
    new: float | None = None  # that on the later classes',
    harmonic: float | None = None  # the harmonic mean of the two,
    average: float | None = None  # and the mean accuracy of the sessions so far.
    severity: float | None = None  # Where there is a class tree, the mean height of its mistakes in that,
    levels: tuple[float, ...] = ()  # and the accuracy at each level above the classes. Each has a column.

    @property
    def shown(self) -> str:
        """The row's name in LaTeX and on the page."""
        return self.title + untrained_mark(self.untrained or 0, self.runs or 0)

    @property
    def setting(self) -> Setting:
        return Setting(self.dataset, self.ways, self.shots, self.protocol, self.session)

    def by_auroc(self) -> "Row":
        """Return the row with its AUROC in the place of its accuracy, to be ranked and shown as that is."""
        assert self.auroc is not None
        return self._replace(accuracy=self.auroc, ci95=self.auroc_ci95, spread=None, query_images=None)

    def by_harmonic_mean(self) -> "Row":
        """Return the row with the harmonic mean in the place of its accuracy, and with no interval."""
        assert self.harmonic is not None
        return self._replace(accuracy=self.harmonic, ci95=None, query_images=None)

    @property
    def wide_range(self) -> str | None:
        """The interval over the images, where the one over the episodes would claim too much."""
        if self.query_images is None or (self.query_images >= FEW_IMAGES and round(self.ci95 or 0, 2) > 0):
            return None
        return f"{self.images_low:.1f} to {self.images_high:.1f}"


def grouped(scores: list[HeadScore]) -> dict[Naming, list[HeadScore]]:
    """Return the scores of each row, with the inductive rows first, and each kind in the order of its roles."""
    holders = {(score.entry.naming.label, score.entry.role) for score in scores}
    groups: dict[Naming, list[HeadScore]] = {}
    for score in sorted(scores, key=lambda score: (score.transductive, score.entry.role)):
        naming, role = score.entry.naming, score.entry.role
        taken = any(label == naming.label and holder < role for label, holder in holders)
        groups.setdefault(naming.set_apart(ours=role is Role.OURS) if taken else naming, []).append(score)
    return groups


def _measured(contest: Tested, naming: Naming, runs: list[HeadScore], hits: Tensor) -> Row:
    """Return a row with all that it says of itself."""
    entry, settings = runs[0].entry, contest.data.settings
    low, high = wilson_interval(float(hits.mean()), contest.query_images)
    origins, method = [score.method.origin for score in runs], runs[0].method
    encoder = method.encoder.spec.name + (f" trained through {method.head}" if method.trained_encoder else "")
    severities = [score.figures.severity for score in runs if score.figures.severity is not None]
    setting = contest.setting
    row = Row(
        setting.dataset,
        setting.ways,
        setting.shots,
        naming.label,
        *interval(hits),
        runs=len(runs),
        spread=stdev(100 * float(score.hits.mean()) for score in runs) if len(runs) > 1 else None,
        encoder="given features" if contest.data.corpus.holds_bare_features else encoder,
        tuned_on=entry.tuned_on,
        episodes=len(hits),
        queries=None if setting.ways is None else settings.queries,
        untrained=sum(origin.untrained for origin in origins if origin) if entry.learned else None,
        transductive=any(score.transductive for score in runs),
        source=naming.source,
        title=naming.title,
        imbalance=settings.imbalance,
        images=contest.images,
        query_images=contest.query_images,
        images_low=100 * low,
        images_high=100 * high,
        leakage=any(contest.leaks(score.method) for score in runs),
        precision="" if contest.data.corpus.holds_bare_features else method.encoder.precision_on(contest.device),
        options="; ".join(dict.fromkeys(described(score.entry.options or {}) for score in runs)),
        protocol=setting.protocol,
        ci95_classes=class_interval(_class_effects(runs)),
        parameters=runs[0].parameters,
        ms_per_episode=1000 * fmean(score.seconds for score in runs) / len(hits),
        severity=fmean(severities) if severities else None,
        levels=tuple(map(fmean, zip(*(score.figures.levels for score in runs), strict=True))),
    )
    if runs[0].figures.growth is not None:
        return row._replace(session=setting.session, episodes=None, queries=None, **_of_a_session(runs[0]))
    detections = [torch.stack(score.figures.detection) for score in runs if score.figures.detection]
    if not detections:
        return row
    (auroc, auroc_ci95), (aupr, _), (at_90, _) = map(interval, torch.stack(detections).mean(0))
    return row._replace(auroc=auroc, auroc_ci95=auroc_ci95, aupr=aupr, precision_at_90=at_90)


def _of_a_session(score: HeadScore) -> dict[str, Any]:
    assert score.figures.growth is not None
    return score.figures.growth._asdict() | {"ms_per_episode": 1000 * score.seconds}


def _class_effects(runs: list[HeadScore]) -> Tensor:
    return torch.stack([score.figures.class_effects for score in runs]).mean(0)


def _minus(ours: list[HeadScore], theirs: list[HeadScore]) -> Difference:
    """Return the difference between two rows.

    A control with no training still has a score for each seed, whose validation data has tuned it. Those are paired
    with the same seeds of the other row, and otherwise count as one.
    """
    seeds = [[score.method.seed for score in side] for side in (ours, theirs)]
    are_shared = len(ours) > 1 and sorted(seeds[0]) == sorted(seeds[1])

    def runs(side: list[HeadScore]) -> list[RunScore]:
        if are_shared or any(score.is_trained for score in side):
            return [as_run(score.hits, score.method.seed) for score in side]
        return [as_run(torch.stack([score.hits for score in side]).mean(0))]

    return difference(runs(ours), runs(theirs))


def behind_the_leader(rows: list[Row], scores: list[HeadScore]) -> dict[str, Difference]:
    """Return, by its label, each row's difference from the most accurate row of its kind."""
    runs = {naming.label: some for naming, some in grouped(scores).items()}
    found = {}
    for row in rows:
        leader = max((other for other in rows if other.transductive == row.transductive), key=lambda one: one.accuracy)
        found[row.head] = _minus(runs[row.head], runs[leader.head])
    return found


def pooled(contest: Tested, scores: list[HeadScore], against: str | None) -> tuple[list[Row], dict[str, Tensor]]:
    """Return the rows, and each row's accuracy in each episode ``[E]``, which is the mean over its runs.

    Each row has its difference from the one with the label ``against``, if there is such a row.
    """
    groups = grouped(scores)
    runs = {naming.label: some for naming, some in groups.items()}
    hits = {label: torch.stack([score.hits for score in some]).mean(0) for label, some in runs.items()}
    rows = {naming.label: _measured(contest, naming, some, hits[naming.label]) for naming, some in groups.items()}
    firsts = {label: some[0] for label, some in runs.items()}
    for label, first in firsts.items():
        rivals = [
            name
            for name, other in firsts.items()
            if other.entry.role is Role.RIVAL
            and other.method.family == first.method.family
            and rows[name].transductive == rows[label].transductive
        ]
        if first.entry.role in (Role.RUN, Role.OURS) and rivals:
            best = max(rivals, key=lambda name: rows[name].accuracy)
            gain = _minus(runs[label], runs[best])
            rows[label] = rows[label]._replace(
                gain=gain.points,
                gain_ci95=gain.ci95,
                gain_ci95_classes=class_interval(_class_effects(runs[label]) - _class_effects(runs[best])),
                over=best,
                counts_training=gain.counts_training,
            )
        if against is not None and against in rows and label != against:
            found = _minus(runs[label], runs[against])
            rows[label] = rows[label]._replace(
                against=against,
                difference=found.points,
                difference_ci95=found.ci95,
                kinds_differ=rows[label].transductive != rows[against].transductive,
                counts_training=found.counts_training and rows[label].counts_training is not False,
            )
    return list(rows.values()), hits
