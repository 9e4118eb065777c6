"""A finished classifier. The table, the estimator, the pages and the export are all views of its answers."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError, listing, require
from hypmetric.files.outputs import write_output
from hypmetric.files.paths import with_relative_paths
from hypmetric.files.storage import behind_links
from hypmetric.formats import checkpoints
from hypmetric.heads.base import Scorer
from hypmetric.heads.mining import ambiguity
from hypmetric.heads.scores import Scores
from hypmetric.images.tone_mapping import USUAL, ToneMapping
from hypmetric.models.checkpoint import as_classifier
from hypmetric.models.model import Model, Stored, restored_model, trusted_heads
from hypmetric.models.settings import ModelSettings
from hypmetric.predictor.names import NamePrior
from hypmetric.predictor.novelty import Novelty, backing, cut_for, familiarity
from hypmetric.predictor.policy import Policy
from hypmetric.predictor.settings import SETTINGS
from hypmetric.predictor.support import Support
from hypmetric.predictor.tree import ClassTree
from hypmetric.runtime.arrays import Origin

PAIRS = 2**23  # Queries × classes scored at once.
NO_CUT = (
    "No class has two different examples, so it is not known how novel a known photo may be. Add examples, leave out "
    "--unknown, or set the cut yourself with --unknown_above (in Python, unknown_above)."
)


class HeldOutPredictions(NamedTuple):
    """What each of ``N`` examples was taken for while it was held out."""

    classes: Tensor  # [N], or -1 where it never was
    probabilities: Tensor  # [N]


class Answers(NamedTuple):
    """The answers for ``N`` queries."""

    probabilities: Tensor  # [N, K], of the K likeliest classes
    classes: Tensor  # [N, K]
    needs_review: Tensor  # [N], whether it needs review
    group: Tensor  # [N], a node of the class tree
    group_probability: Tensor  # [N]


class Predictor(Model):
    """A model that answers users: features ``[B, n]`` → probabilities ``[B, P]`` and review flags ``[B]``.

    Attributes:
        tree: The class tree, which is flat where the classes have no ``parents``.
        novelty: The detector of photos that belong to no class. A run, or a file of format 1, has none.
        head_novelties: The held-out examples' novelties, if a run's head measures them in the place of ``novelty``.
        support: The examples, where they were photos.
        held_out: What each of those was taken for while it was held out.
        borrowed: Whether the head and its preparation were trained elsewhere, so that fitting again keeps them.
        names: What the class names add. With it, the head knows only those classes that have examples.
        origin: What is subtracted from features that were computed elsewhere, before they get here.
        fitted_to: A hash of the examples' features and labels, or ``""``.
    """

    def __init__(
        self,
        model: Model,
        parents: Sequence[Sequence[str]] | None = None,
        novelty: Novelty | None = None,
        support: Support | None = None,
        held_out: HeldOutPredictions | None = None,
        borrowed: bool = False,
        names: NamePrior | None = None,
    ) -> None:
        super().__init__(model.encoder, model.head, model.settings, model.dim, model.classes, model.calibration)
        self.options, self.training_classes = model.options, model.training_classes
        self.tree = ClassTree(self.classes, parents or [()] * len(self.classes))
        self.novelty, self.policy, self.borrowed = novelty, Policy(), borrowed
        self.support, self.held_out = support, held_out if support else None
        self.names = names
        self.origin: Origin | None = None
        self.head_novelties: Tensor | None = None
        self.fitted_to = ""
        self.requires_grad_(False).eval()

    @property
    def has_head(self) -> bool:
        """Whether the head has anything to tell apart. Beside class names, fewer than two classes may have examples."""
        return self.names is None or len(self.names.seen) > 1

    @property
    def tone_mapping(self) -> ToneMapping:
        """How it brings a photo to 8-bit RGB. Pages use that too, to show what the classifier saw."""
        return self.encoder.spec.preprocessing.tone_mapping if self.encoder else USUAL

    def scorer(self, traceable: bool = False) -> Scorer:
        """Return the head's scorer, or one that gives zeros if the names decide alone."""
        if self.has_head:
            return self.head.scorer(traceable)
        seen = len(self.classes) - len(self.only_named)
        return lambda points: Scores(torch.zeros_like(points[:, :seen]))

    def probabilities(self, features: Tensor, logits: Tensor, familiar: Tensor) -> Tensor:
        """Turn the head's logits into probabilities ``[B, P]``, given each query's familiarity, ``[B, 1]``."""
        logits = self.calibration.logit_scale * logits
        return (familiar * logits if self.names is None else self.names(features, logits, familiar)).softmax(-1)

    def forward(self, features: Tensor, score: Scorer | None = None) -> tuple[Tensor, Tensor]:
        """Return the probabilities and the review flags. For many batches, pass one ``scorer()`` as ``score``."""
        scores, familiar = (score or self.scorer())(self.head.preparation(features)), torch.ones_like(features[:, 0])
        logits = scores.logits
        if self.novelty is not None and self.calibration.doubtful:
            to_classes = self.novelty.to_classes(features)
            familiar = familiarity(to_classes.amin(-1), *self.calibration.doubtful)
            logits = logits * backing(to_classes, logits) if self.calibration.second_opinion else logits
        probabilities = self.probabilities(features, logits, familiar[:, None].to(logits))
        # A photo of a class that has only a name is far from all examples, and none the worse for it.
        all_seen = self.names is None or self.names.seen.numel() == len(self.classes)
        torn = self._is_torn(scores, probabilities)
        return probabilities, torn | (familiar < 1) if all_seen else torn

    def _is_torn(self, scores: Scores, probabilities: Tensor) -> Tensor:
        """Return whether each query's two best classes are so nearly level that it needs review, ``[B]``."""
        threshold = self.calibration.review_threshold if self.names is None else None  # It knows nothing of names.
        if scores.fixed is not None and threshold is not None:
            return ambiguity(scores.fixed) > threshold
        best = probabilities.topk(2).values  # The odds of the two best classes stand in.
        odds = SETTINGS.doubt.untested_review_odds if threshold is None else SETTINGS.doubt.review_odds
        return best[..., 1] > odds * best[..., 0]

    @property
    def only_named(self) -> list[Any]:
        """The classes that have a name and no example."""
        return [self.classes[number] for number in self.names.unseen] if self.names else []

    def _chunks(self, features: Tensor) -> Sequence[Tensor]:
        return tuple(features.split(max(PAIRS // max(len(self.classes), self.dim), 1)))

    def answers(self, features: Tensor, count: int) -> Answers:
        """Return the ``count`` likeliest classes of each query, in memory that does not grow with queries × classes."""
        parts, score = [], self.scorer()
        for chunk in self._chunks(features):
            probabilities, needs_review = self(chunk, score)
            parts.append((*probabilities.topk(count), needs_review, *self.tree(probabilities, self.policy.confidence)))
        return Answers(*map(torch.cat, zip(*parts, strict=True)))

    # Photos of no class

    def _novelty(self) -> Novelty:
        remedy = "Add some, or leave out --unknown."
        require(
            not self.only_named,
            f"Unknown photos are told by examples, and there are none of {listing(self.only_named)}. {remedy}",
        )
        if self.novelty is None:
            raise InputError("This model holds no examples to tell unknown photos by. Fit it to examples (--support).")
        return self.novelty

    def novelty_measure(self, traceable: bool = False) -> Callable[[Tensor], Tensor]:
        """Return the function that gives features ``[B, n]`` their novelty ``[B]``."""
        novelty = self._novelty()
        if self.head_novelties is None:
            return novelty
        remoteness = self.head.remoteness(traceable)
        return lambda features: remoteness(self.head.preparation(features))

    def novelties(self, features: Tensor) -> Tensor:
        """Return how unlike every class each query is: ``[N, n]`` → ``[N]``."""
        return torch.cat(list(map(self.novelty_measure(), self._chunks(features))))

    def unknown_above(self) -> float:
        """Return the novelty above which a photo is unknown, as the policy sets it or as its share implies."""
        known = self._novelty().held_out if self.head_novelties is None else self.head_novelties
        if self.policy.unknown_above is not None:
            return self.policy.unknown_above
        require(len(known) > 0, NO_CUT)
        return cut_for(known, self.policy.unknown_share)

    # The stored format

    def stored(self, folder: Path = Path()) -> Stored:
        """Return the classifier as tensors and plain values, for a file in ``folder``. It holds no absolute path."""
        stored = super().stored()
        if self.encoder is not None and self.encoder.spec.library != "own":  # The user's own needs its arguments.
            stored["encoder"]["spec"] = with_relative_paths(stored["encoder"]["spec"], Path())
        return stored | {
            "origin": self.origin,
            "parents": self.tree.parents,
            "novelty": self.novelty and self.novelty.state_dict(),
            "head_novelties": self.head_novelties,
            "names": self.names and self.names.state_dict(),
            "policy": asdict(self.policy),
            "support": self.support and self.support.stored(folder),
            "verdicts": self.held_out and self.held_out._asdict(),
            "borrowed": self.borrowed,
            "fitted_to": self.fitted_to,
        }

    @classmethod
    def from_stored(cls, stored: Stored, folder: Path, trust_code: bool = False, encoder: object = None) -> Self:
        """Rebuild what ``stored`` returned. The user's own code must be trusted, or their ``encoder`` named again."""
        settings = ModelSettings(**stored["settings"])
        own = trusted_heads(settings, [], {}, trust_code)
        network = stored["encoder"] and Encoder.from_stored(stored["encoder"], encoder, trust_code)
        novelty = Novelty() if stored.get("novelty") else None
        if novelty is not None:
            novelty.load_state_dict(stored["novelty"])
        names = NamePrior() if stored.get("names") else None
        if names is not None:
            names.load_state_dict(stored["names"])
        support = Support.from_stored(stored["support"], folder) if stored.get("support") else None
        held_out = HeldOutPredictions(**stored["verdicts"]) if stored.get("verdicts") else None
        model = restored_model(stored, settings, own, network)
        predictor = cls(model, stored.get("parents"), novelty, support, held_out, stored.get("borrowed", False), names)
        predictor.policy, predictor.origin = Policy(**stored.get("policy", {})), stored.get("origin")
        predictor.head_novelties, predictor.fitted_to = stored.get("head_novelties"), stored.get("fitted_to", "")
        return predictor

    @classmethod
    def load(cls, path: Path, trust_code: bool = False) -> Self:
        """Open a saved classifier, or the head of a run (its folder or a checkpoint).

        A run on episodes has no classes of its own, so its ``classes`` are empty.
        """
        stored = checkpoints.load(checkpoints.in_run_folder(path), "checkpoint", "classifier")
        stored = stored if stored["kind"] == "classifier" else as_classifier(stored)
        return cls.from_stored(stored, behind_links(path).parent, trust_code)

    def save(self, path: Path, **extras: Any) -> None:
        """Write one file that holds everything. A file there with anything that this one lacks is kept beside it."""
        contents = self.stored(behind_links(path).parent) | extras
        write_output(path, checkpoints.serialized(contents, "classifier"), self._supersedes)

    def _supersedes(self, path: Path) -> bool:
        """Return whether the file is a classifier of which nothing would be lost."""
        old = checkpoints.load_cached(path, "classifier")
        if old is None:
            return False
        if not old["support"]:  # One that has kept only prototypes may be all that is left of its examples.
            return bool(self.fitted_to) and old.get("fitted_to") == self.fitted_to
        support = self.support or Support(torch.empty(0), [], [], [], {}, {})
        mine = set(zip(support.keys, map(str, support.labels), strict=True))
        named = {(str(label), name.description) for label, name in support.names.items()}
        described = {(str(label), text) for label, (text, _) in old["support"]["names"].items() if text}
        examples = set(zip(old["support"]["keys"], map(str, old["support"]["labels"]), strict=True))
        of_no_class = set(old["support"]["no_class"])
        return examples <= mine and described <= named and of_no_class <= {*support.no_class, *support.keys}
