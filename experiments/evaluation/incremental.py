"""The incremental protocol: heads meet the base classes, then new ones session by session, and are tested after each.

A head gets each session's examples once. It is tuned on a rehearsal among the base classes, some of which play the new
ones, and is then made anew from all the base classes.
"""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.cutting import by_class
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.leakage import leakage_warning
from hypmetric.datamodules.modules import ClassificationData, load_examples
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.splitting import Splits, make_splits
from hypmetric.datamodules.standard.benchmarks import benchmarks
from hypmetric.errors import InputError, listing, require
from hypmetric.experiments.evaluation.contest import Entry, HeadScore, Role, Tested
from hypmetric.experiments.evaluation.figures import Growth, figures_of
from hypmetric.experiments.evaluation.lineup import ADAPTIVE, Lineup
from hypmetric.experiments.evaluation.methods import ScoredMethod
from hypmetric.experiments.evaluation.naming import of_control
from hypmetric.experiments.evaluation.setting import Setting
from hypmetric.heads.base import Head
from hypmetric.heads.batches import LaterClasses
from hypmetric.heads.uneven_support import why_not_incremental
from hypmetric.models.settings import ModelSettings
from hypmetric.runtime.console import log, progress
from hypmetric.runtime.loading import Indices, batched
from hypmetric.runtime.randomness import seeded
from hypmetric.scoring.hierarchy import TrainingClasses
from hypmetric.scoring.outcomes import Scoreboard
from hypmetric.selection.controls import fitted_anew, tune_controls
from hypmetric.selection.making import build_head, method_of, options_to_try
from hypmetric.selection.training import Budget
from hypmetric.splits.folds import Fold
from hypmetric.splits.sessions import NEW_SHARE, Session, draw_sessions, session_ends
from hypmetric.tasks.features import FeatureProvider

ALWAYS = (ADAPTIVE, "hyperbolic", "cosine", "euclidean")  # The other usual controls cannot add classes.
BATCH = 4096  # Test images at a time.


def _splits_by_image(corpus: Corpus, settings: DataSettings) -> Splits:
    """Return splits that each have images of every class. Of a few-shot set's, a sixth are drawn for the test."""
    benchmark = benchmarks().get(settings.dataset)
    if benchmark is None or not benchmark.class_split:
        try:
            return make_splits(corpus, settings, episodic=False)
        except InputError as error:  # That remedy is a flag of runs.
            raise InputError(str(error).replace(", or use --task episodic", "")) from error
    random, assigned = np.random.default_rng(settings.split_seed), np.full(len(corpus), "train")
    for rows in map(random.permutation, by_class(corpus.labels)):
        tested = len(rows) // 6
        assigned[rows[:tested]] = "test"
        assigned[rows[tested : tested + round(settings.val_fraction * (len(rows) - tested))]] = "val"
    corpus.found.notes.append("It is divided by classes, so a sixth of each class's images were drawn for the test.")
    return Splits(corpus, {split: np.flatnonzero(assigned == split) for split in ("train", "val", "test")})


def read_by_image(settings: DataSettings, seed: int) -> ClassificationData:
    """Read a data set for this protocol."""
    splits = _splits_by_image(load_corpus(settings), settings)
    splits.corpus.found.warn()
    return ClassificationData(seed=seed, settings=settings, splits=splits)


class _AfterSession(Tested):
    def leaks(self, method: ScoredMethod) -> list[str]:
        leak = leakage_warning(method.encoder.spec, self.data.settings.dataset, self.data.splits, episodic=True)
        return [leak] if leak else []


class Course:
    """One data set's sessions. Making it refuses data that is too small, and encodes nothing.

    Attributes:
        notes: The caveats that have come up.
    """

    def __init__(self, data: ClassificationData, setting: Setting, base_classes: int | None) -> None:
        self.data, self.setting, self.notes = data, setting, list[str]()
        splits, self.labels = data.splits, data.corpus.labels
        ends = session_ends(len(data.corpus.classes), setting.usual_ways, base_classes)
        # No later session has images to validate on, so those count as training images.
        self.sessions = self._drawn(np.sort(np.concatenate([splits.rows["train"], splits.rows["val"]])), ends)
        self.base = base = ends[0]
        self.rehearsal = self._drawn(splits.rows["train"], [base - max(int(NEW_SHARE * base), 2), base])
        self.validation = splits.rows["val"][splits.labels("val") < base]
        tested = splits.labels("test")
        has_enough = (
            len(self.validation) > 0 and (tested < base).any() and ((base <= tested) & (tested < ends[1])).any()
        )
        require(
            bool(has_enough), f"{setting.dataset} has too few images to validate and test its sessions on. Add more."
        )

    def _drawn(self, rows: Indices, ends: list[int]) -> list[Session]:
        """Return sessions among these rows of the corpus, whose examples are such rows too."""
        data, duplicates = self.data, self.data.splits.duplicates
        copies = None if duplicates is None else duplicates[rows]
        sessions = draw_sessions(
            self.labels[rows], ends, self.setting.usual_shots, data.seed, data.corpus.classes, copies
        )
        return [session._replace(examples=rows[session.examples]) for session in sessions]

    def _labels_of(self, rows: Indices) -> Tensor:
        return torch.from_numpy(self.labels[rows])

    def _fold(self, features: FeatureProvider, base: Session) -> Fold:
        """Return a base session's features, with the rehearsal's later classes and queries to be judged by."""
        later, names = self.rehearsal[1], self.data.corpus.classes[: base.end]
        rows, added = np.concatenate([later.examples, self.validation]), self._labels_of(later.examples) - later.first
        held_out = LaterClasses(features(rows), added, self._labels_of(self.validation), torch.from_numpy(rows))
        blocks = () if self.data.corpus.holds_bare_features else features.encoder.blocks
        classes = TrainingClasses(names, self.data.splits.ancestors(names))
        return Fold(features(base.examples), self._labels_of(base.examples), held_out, blocks, None, classes)

    def _able(self, lineup: Lineup, settings: dict[str, object], fold: Fold) -> list[str]:
        """Return the names of the heads that can add classes. A note names the others."""
        dim, classes = fold.features.shape[1], fold.training_classes
        by_reason: dict[str | None, list[str]] = {}
        for name in dict.fromkeys([*ALWAYS, *lineup.names]):
            options = options_to_try(method_of(name, settings, dim, lineup.own, classes), settings)[0]
            with seeded(0):
                head = build_head(name, options, dim, own=lineup.own, training=classes).eval()
            reason = why_not_incremental(head, dim)
            if reason is None and head.has_weights and int((fold.labels.bincount() > 1).sum()) < 2:
                reason = "tuning needs two classes of several images among the first 60% of the base classes"
            by_reason.setdefault(reason, []).append(name)
        able = by_reason.pop(None)
        self.notes += [f"Left out of the sessions, as {why}: {listing(some, 40)}." for why, some in by_reason.items()]
        return able

    def _after_the_base(self, method: ScoredMethod, features: FeatureProvider, lineup: Lineup) -> list[Entry]:
        """Tune the heads on the rehearsal, and return them as the base session leaves them."""
        settings, budget = asdict(ModelSettings()) | {"controls": lineup.entries}, Budget(seed=self.data.seed)
        rehearsal = self._fold(features, self.rehearsal[0])
        tuned = tune_controls(
            self._able(lineup, settings, rehearsal), settings, rehearsal, lineup.own, features.device, budget
        )
        log.info("Fitting %s to the %d base classes.", listing(tuned), self.base)
        whole, tuned_on = self._fold(features, self.sessions[0]).to(features.device), "its base classes"
        entries = []
        for name, choices in tuned.items():
            head = fitted_anew(name, choices, settings, whole, lineup.own, budget)
            role = Role.OURS if name == ADAPTIVE else Role.RIVAL
            entries.append(Entry(name, head, of_control(name, method), tuned_on, role, options=choices.options))
        return entries

    def _tested(self, heads: dict[str, Head], features: FeatureProvider, rows: Indices) -> Scoreboard:
        board = Scoreboard(heads, features.scores)
        for ids in batched(np.arange(len(rows)), BATCH):
            board.add(load_examples(features, rows, self.labels[rows], ids).to(features.device))
        return board

    @torch.no_grad()
    def scores(
        self, method: ScoredMethod, lineup: Lineup, device: torch.device
    ) -> Iterator[tuple[Tested, list[HeadScore]]]:
        """Yield what was tested after each session, and each head's score there."""
        data = self.data
        features = FeatureProvider(data, method.encoder.fitted_to(data.levels), device)
        entries = self._after_the_base(method, features, lineup)
        heads = {entry.name: entry.head for entry in entries}
        accuracies: dict[str, list[float]] = {name: [] for name in heads}
        for number, session in enumerate(progress(self.sessions, "Sessions")):
            if number > 0:
                examples, labels = features(session.examples), self._labels_of(session.examples) - session.first
                for head in heads.values():
                    head.add_classes(head.preparation(examples.to(device)), labels.to(device))
            rows = data.splits.rows["test"][data.splits.labels("test") < session.end]
            board = self._tested(heads, features, rows)
            test = board.predictions()
            figures, scores = figures_of(data, test, data.splits.hierarchy()), []
            for entry, (name, hits) in zip(entries, test.hits().items(), strict=True):
                growth = Growth.of(hits, test.labels[:, 0] < self.base, accuracies[name])
                accuracies[name].append(100 * float(hits.mean()))
                scores.append(
                    HeadScore(entry, method, hits, False, board.seconds[name], figures[name]._replace(growth=growth))
                )
            tested = _AfterSession(self.setting._replace(session=number), data, device)
            tested.images = tested.query_images = len(rows)
            yield tested, scores
