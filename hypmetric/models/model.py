"""``Model``: an encoder, a head and its controls. A task trains one, and a predictor is one that answers users."""

from dataclasses import asdict
from typing import Any, NamedTuple, cast

import torch
from torch import nn

from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError, require
from hypmetric.heads.base import Head
from hypmetric.models.settings import ModelSettings
from hypmetric.runtime.own_code import OwnCode, stored_code
from hypmetric.runtime.randomness import seeded
from hypmetric.scoring.hierarchy import TrainingClasses
from hypmetric.selection.calibration import Calibration
from hypmetric.selection.controls import Tuned
from hypmetric.selection.making import OWN_HEAD, OwnHeads, build_head
from hypmetric.selection.own_controls import class_path_of
from hypmetric.selection.table import HEADS
from hypmetric.selection.training import Budget

Stored = dict[str, Any]  # A model as tensors and plain values: see `Model.stored`.


class EncoderTraining(NamedTuple):
    """What is settled when an encoder starts to be trained through the head."""

    started_from: str  # The fingerprint that the encoder had until then.
    from_scratch: bool  # Whether its weights were random.
    logit_scale: float = 1.0  # The factor on the logits in the loss, for a head that cannot learn a temperature.


class Controls(nn.ModuleDict):
    """The tuned controls that are scored beside a trained head.

    Attributes:
        tuned: For each control's name, the fields of its ``Tuned`` apart from the state.
        tuned_on: A hash of the validation data that chose them. It is ``None`` once the encoder has moved on.
    """

    def __init__(self, tuned: dict[str, Tuned], tuned_on: str | None, dim: int, own: OwnHeads) -> None:
        super().__init__()
        self.tuned: dict[str, dict[str, Any]] = {}
        self.tuned_on = tuned_on
        for name, (options, validation, state, classes) in tuned.items():
            self.tuned[name] = {"options": options, "validation": validation, "training_classes": classes}
            with seeded(0):
                control = build_head(name, options, dim, own=own, training=_training_classes(classes))
            self[module_name(name)] = control.eval().requires_grad_(False)
            control.load_state_dict(state)

    def heads(self) -> dict[str, Head]:
        """Return the controls by name."""
        return {name: cast(Head, self[module_name(name)]) for name in self.tuned}


def _training_classes(stored: dict[str, Any] | None) -> TrainingClasses | None:
    return None if stored is None else TrainingClasses(**stored)


def module_name(name: str) -> str:
    """Return a control's name without dots, which an import path has and the name of a PyTorch module may not."""
    return name.replace(".", ":")


class Model(nn.Module):
    """A model that is ready to score. ``tasks/building.py`` makes one from data, and ``restored_model`` from a file.

    Attributes:
        encoder: The encoder. A predictor of features that were computed elsewhere has none.
        head: The head, with its fitted feature preparation.
        settings: The ``model`` section that the head was built from.
        dim: The feature width.
        classes: The class names, in the order of the head's logits. In episodes they are those of the training data.
        calibration: What held-out data has shown of the head's accuracy and probabilities.
        controls: The tuned controls. A predictor has none.
        options: For a head with nothing to learn, the options that validation has chosen, as it does a control's.
        encoder_training: How the encoder was trained through the head, or ``None`` if it has stayed frozen.
        budget: How much training the head gets in episodes. A control with weights gets the same.
        training_classes: The classes that the head's constructor was told of, if it is the user's own and has asked.
    """

    def __init__(
        self,
        encoder: Encoder | None,
        head: Head,
        settings: ModelSettings,
        dim: int,
        classes: list[Any],
        calibration: Calibration,
    ) -> None:
        super().__init__()
        self.encoder, self.head, self.settings = encoder, head, settings
        self.dim, self.classes, self.calibration = dim, classes, calibration
        self.controls = Controls({}, None, dim, {})
        self.options: dict[str, Any] | None = None
        self.encoder_training: EncoderTraining | None = None
        self.budget = Budget()
        self.training_classes: TrainingClasses | None = None

    @property
    def awaits_controls(self) -> bool:
        """Whether the encoder has been trained, and the controls have not been tuned on its features since."""
        return self.encoder_training is not None and self.controls.tuned_on is None

    def heads(self) -> dict[str, Head]:
        """Return the trained head and then the controls, by name. A control with the head's name gets a suffix.

        It is left out if the head is that very control.
        """
        name = self.settings.head
        controls = [pair for pair in self.controls.heads().items() if pair[0] != name or self.options is None]
        return {name: self.head} | {f"{other}_control" if other == name else other: head for other, head in controls}

    @torch.no_grad()
    def head_for_new_classes(self) -> Head:
        """Return a copy of the head that can be given other classes, or refuse one that has learned its own.

        A head that was told of the training classes may keep weights for each, and would answer with those in silence.
        One that truly compares with the classes that it is given answers the other way round if they are reversed.
        """
        head = self.head.for_new_classes().eval()
        if self.training_classes is not None:
            with seeded(0):
                features = torch.randn(len(self.training_classes.names), 2, self.dim).to(head.classes.device)
            support = head.to_own_space(head.preparation(features))
            usual, reverse = (head.scores(support[:2, 0], head.summarize(s)).logits for s in (support, support.flip(0)))
            require(
                bool((usual - reverse.flip(-1)).norm() <= (usual - reverse).norm()),
                f"{type(head).__name__} has learned its classes, so it cannot take new ones. Use another run.",
            )
        return head

    def stored(self) -> Stored:
        """Return the encoder and the head as tensors and plain values, which is how a saved classifier holds them."""
        return {
            "encoder": None if self.encoder is None else self.encoder.stored(),
            "head": self.head.state_dict(),
            "settings": asdict(self.settings),
            "options": self.options,
            "dim": self.dim,
            "classes": self.classes,
            "calibration": asdict(self.calibration),
            "training_classes": self.training_classes and self.training_classes._asdict(),
            "embeds_itself": self.head.embeds_itself,
        }


def trusted_heads(
    settings: ModelSettings, controls: list[str], named: OwnHeads, trust_code: bool
) -> dict[str, OwnCode]:
    """Return the user's own among a file's head and controls. Each must be ``named`` again, or the file trusted."""
    paths = [class_path_of(name) for name in controls if name not in HEADS]
    own = {path: stored_code("control", path, {}, named.get(path), trust_code) for path in paths}
    if settings.head not in HEADS:
        own[OWN_HEAD] = stored_code("head", settings.head, settings.head_args, named.get(OWN_HEAD), trust_code)
    return own


def restored_model(stored: Stored, settings: ModelSettings, own: OwnHeads, encoder: Encoder | None) -> Model:
    """Rebuild a stored model around its ``encoder``. The ``settings`` may differ in what no weight depends on."""
    dim, classes = stored["dim"], stored["classes"]
    learned = len(classes) if stored.get("classifies", True) else 0
    training = _training_classes(stored.get("training_classes"))
    with seeded(0):
        head = settings.build_head(dim, learned, own, stored.get("options"), training)
        if head.needs_images and encoder is not None:
            head.take_network(encoder.network)
    if settings.head not in HEADS and stored.get("embeds_itself"):
        head.embeds_itself = True
    try:
        head.load_state_dict(stored["head"])
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:400]
        raise InputError(f"The stored weights do not fit these settings or classes. {detail}") from error
    model = Model(encoder, head, settings, dim, classes, Calibration(**stored["calibration"]))
    model.options, model.training_classes = stored.get("options"), training
    if stored.get("encoder_training"):
        model.encoder_training = EncoderTraining(**stored["encoder_training"])
    model.budget = Budget(**stored.get("budget") or {})
    tuned = {name: Tuned(**control) for name, control in stored.get("controls", {}).items()}
    model.controls = Controls(tuned, stored.get("tuned_on"), dim, own)
    return model
