"""Building a model from data: encode the images, tune the controls, and prepare the untrained head."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict

import torch
from torch import Tensor, nn

from hypmetric.datamodules.modules import Data
from hypmetric.datamodules.settings import ANY_SHOT
from hypmetric.encoders.unfreezing import estimate_batch_norm, is_untrained
from hypmetric.errors import require
from hypmetric.heads.base import Head
from hypmetric.heads.batches import NONE
from hypmetric.heads.mining import ambiguity
from hypmetric.heads.preparation import preparations_to_try
from hypmetric.heads.transduction import mark_if_transductive
from hypmetric.heads.uneven_support import why_not_uneven
from hypmetric.models.model import Controls, EncoderTraining, Model
from hypmetric.models.own_preparation import own_preparation
from hypmetric.models.settings import ModelSettings
from hypmetric.runtime.randomness import seeded
from hypmetric.scoring.intervals import wilson_interval
from hypmetric.selection.calibration import Calibration, Weighting, fit_logit_scale
from hypmetric.selection.controls import tune_controls
from hypmetric.selection.making import OWN_HEAD, OwnHeads, asks_about_classes
from hypmetric.selection.table import HEADS
from hypmetric.selection.training import Budget
from hypmetric.splits.folds import Fold
from hypmetric.tasks.features import FeatureProvider

USUAL_CONTROLS = ("hyperbolic", "cosine", "euclidean", "logistic", "mlp")
FIRST_BATCH, FIRST_SAMPLE = 128, 1000  # Training images that set an untrained encoder's BatchNorm, and the preparation.


def usual_controls(episodic: bool) -> list[str]:
    """Return the controls that are scored where the user names none."""
    return [name for name in USUAL_CONTROLS if HEADS[name].head.can.episodes or not episodic]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Switch to evaluation mode and gradients off for a while, outside a Trainer's own evaluation loops."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes.items():
            part.training = training


def model_from_data(features: FeatureProvider, settings: ModelSettings, budget: Budget, own: OwnHeads) -> Model:
    """Return an untrained model for this data. A head with weights takes a control's preparation, or its own."""
    data, encoder, classes = features.data, features.encoder, features.data.corpus.classes
    training = data.training_classes() if OWN_HEAD in own and asks_about_classes(own[OWN_HEAD]) else None
    with seeded(budget.seed):
        head = settings.build_head(features.dim, 0 if data.episodic else len(classes), own, training=training)
        if head.needs_images:
            head.take_network(encoder.network)
    require(head.can.episodes or not data.episodic, f"The {settings.head} head cannot score episodes.")
    if data.settings.protocol == ANY_SHOT:
        require_uneven({settings.head: head}, features.dim)
    model = Model(encoder, head.to(features.device), settings, features.dim, classes, Calibration(""))
    model.budget, model.training_classes = budget, training
    if encoder.trains:
        model.encoder_training = EncoderTraining(features.fingerprint, is_untrained(encoder))
    if model.encoder_training is not None and model.encoder_training.from_scratch:
        _prepare_plainly(model, features)
    else:
        _prepare_as_a_control(model, features, own)
    if encoder.trains:
        begin_encoder_training(model, features)
    return model


def _prepare_as_a_control(model: Model, features: FeatureProvider, own: OwnHeads) -> None:
    fold, episodic, head = features.validation_fold(), features.data.episodic, model.head
    if model.encoder_training is None:
        _tune_controls(model, control_names(model, episodic), fold, features.validation_key, own)
    else:  # The other controls wait for the encoder's final weights.
        _tune_controls(model, list(dict.fromkeys(["hyperbolic", *_donors(model, episodic)])), fold, None, own)
    if model.options is not None:
        return
    head.take_choices(**model.controls.tuned["hyperbolic"]["options"])
    donated = _donor(model, episodic, fold.held_out.labels.numel()).preparation
    head.preparation.load_state_dict(donated.state_dict())
    if model.settings.own_preparation and head.has_weights and donated.steps is not None:
        head.preparation.load_state_dict(own_preparation(model.settings, fold, donated.steps, own, features.device))
    _start_embedding_map(head, fold.features, fold.labels)
    if not episodic:
        fit_classes(head, fold)


def _prepare_plainly(model: Model, features: FeatureProvider) -> None:
    """Random features say nothing of the trained ones, so they are only scaled, unless the settings ask for more."""
    data, encoder, places = features.data, features.encoder, features.data.training_sample(FIRST_SAMPLE)
    rows, labels = data.splits.rows["train"][places], torch.from_numpy(data.training_labels()[places])
    estimate_batch_norm(encoder, features.images(rows[:FIRST_BATCH]))
    features.follow(encoder)
    plainest = preparations_to_try(model.dim, encoder.blocks, asdict(model.settings))[0]
    model.head.preparation.fit(plainest, features(rows).to(features.device), labels.to(features.device))
    _start_embedding_map(model.head, features(rows), labels)
    if not data.episodic:
        fit_classes(model.head, features.validation_fold())


def _start_embedding_map(head: Head, features: Tensor, labels: Tensor) -> None:
    if head.embedding_dim_map is not None:
        device = head.classes.device
        head.embedding_dim_map.start_from(head.preparation(features.to(device)), labels.to(device))


def begin_encoder_training(model: Model, features: FeatureProvider) -> None:
    """Record that the encoder is about to move for the first time, and find the loss's factor on the logits.

    A head with no weights has no temperature. A cosine, for one, would never be sure enough to train the encoder well.
    """
    begun = model.encoder_training or EncoderTraining(features.fingerprint, is_untrained(features.encoder))
    if not model.head.has_weights:
        sample = features.validation_sample().to(model.head.classes.device)
        with evaluating(model.head):
            known = sample.labels != NONE
            logits, labels = sample.scored_by(model.head).logits[known].cpu(), sample.labels[known].cpu()
        begun = begun._replace(logit_scale=fit_logit_scale(logits, labels, Weighting.of(labels))[0])
    model.encoder_training = begun


def fit_classes(head: Head, fold: Fold) -> None:
    """Have the head summarise each class from all the training features."""
    device = head.classes.device
    with evaluating(head):
        head.fit_classes(head.preparation(fold.features.to(device)), fold.labels.to(device))


def change_budget(model: Model, budget: Budget) -> None:
    """Record how much training the head is to get. Controls that were trained on another budget are tuned again."""
    controls = model.controls
    if budget != model.budget and controls.tuned_on and any(one.has_weights for one in controls.values()):
        controls.tuned_on = "another budget"
    model.budget = budget


def name_numbered_classes(model: Model, features: FeatureProvider, inputs_hash: str | None) -> None:
    """Give a model the class names of its own data, if it has only numbers. Formats 1 to 3 did not name a Dataset's."""
    if all(map(str.isdigit, model.classes)) and features.inputs_hash == inputs_hash:
        model.classes = features.data.corpus.classes


def require_trainable_on(model: Model, data: Data) -> None:
    """Refuse to train a head further on data that its weights do not fit."""
    known, ways = model.training_classes, model.head.fixed_ways
    require(
        known is None or known == data.training_classes(),
        "The head was built for other training classes or another class tree. Keep its data, or train a new one.",
    )
    remedy = f"Set its init_args.ways to data.ways, {data.settings.ways}."
    require(ways in (None, data.settings.ways), f"The head is built for {ways} ways. {remedy}")


def require_its_ways(head: Head, ways: int) -> None:
    """Refuse episodes of other ways for a head whose weights fit only its own."""
    remedy = "Set data.ways to that, or train one with another init_args.ways."
    require(not head.needs_fixed_ways or ways == head.fixed_ways, f"The head scores {head.fixed_ways} ways. {remedy}")


def require_uneven(heads: Mapping[str, Head], dim: int) -> None:
    """Refuse a run of any ways and shots with a head or a control that cannot take those."""
    for name, head in heads.items():
        with evaluating(head):
            reason = why_not_uneven(head, dim)
        require(reason is None, f"{name} cannot take any_shot episodes: {reason}. Drop it, or data.protocol.")


def adapt_to(model: Model, features: FeatureProvider, own: OwnHeads, moving: bool = False) -> None:
    """Get a model ready to score the provider's data, without changing the head's weights.

    If the validation data is new, the controls are tuned on it. A new ``hard_share`` becomes a threshold there too.
    Neither is done for an encoder that is still ``moving``.
    """
    data, device, key = features.data, features.device, features.validation_key
    require(model.dim == features.dim, f"The head takes {model.dim} features, not {features.dim}. Check the data.")
    remedy = "For new classes, use `hypmetric classify --model`."
    require(data.episodic or model.classes == data.corpus.classes, f"The head was trained on other classes. {remedy}")
    head, share = model.head.to(device), model.settings.hard_share
    if key is None or moving:  # Nothing may be chosen on data that is only tested on.
        return
    if data.episodic:
        with evaluating(head):
            mark_if_transductive(head, features.validation_sample().to(device))
    names = control_names(model, data.episodic)
    if model.controls.tuned_on != key or not set(names) <= set(model.controls.tuned):
        _tune_controls(model, names, features.validation_fold(), key, own)
    if head.miner is not None and share not in (None, head.miner.share):
        with evaluating(head):
            batch = data.validation_batch(features).to(device)
            fixed = batch.scored_by(head).fixed
        assert fixed is not None
        head.miner.calibrate(ambiguity(fixed)[batch.labels != NONE], share)


def _donors(model: Model, episodic: bool) -> list[str]:
    """Name the controls whose preparation the head may take.

    A head of the table with no weights takes that of its own row. Any other takes the fixed distance's. One that learns
    its classes, as logistic regression does, may take that control's instead.
    """
    if model.settings.head in HEADS and not model.head.has_weights:
        return [model.settings.head]
    has_choice = len(preparations_to_try(model.dim, (), asdict(model.settings))) > 1
    return ["hyperbolic", "logistic"] if has_choice and model.head.learns_classes and not episodic else ["hyperbolic"]


def _donor(model: Model, episodic: bool, queries: int) -> Head:
    """Return the first of the ``_donors``, unless the last lies above its 95% interval on this many ``queries``."""
    names = _donors(model, episodic)
    first, last = (model.controls.tuned[name]["validation"] / 100 for name in (names[0], names[-1]))
    return model.controls.heads()[names[-1] if last > wilson_interval(first, queries)[1] else names[0]]


def _is_tuned_as_a_control(model: Model) -> bool:
    """Return whether the head is a row of the table with no weights, to which the user has given no options.

    One that an encoder is trained through stays as it was in that training.
    """
    plain = model.settings.head in HEADS and not model.settings.head_args and not model.head.has_weights
    return plain and model.encoder_training is None


def control_names(model: Model, episodic: bool) -> list[str]:
    """Name the controls to tune. A transductive head needs one of its own kind to be compared with."""
    wanted, head = model.settings.control_names or usual_controls(episodic), model.settings.head
    names = ["hyperbolic", *wanted, *_donors(model, episodic)]
    rivals = [HEADS[name].head for name in wanted if name in HEADS and name != head]
    if model.head.can.transductive and not any(rival.can.transductive for rival in rivals):
        names.append("pt_map" if head == "soft_kmeans" else "soft_kmeans")
    if head == "hyperbolic" and set(wanted) <= {head}:
        names.append("cosine")
    return list(dict.fromkeys(names))


def _tune_controls(model: Model, names: list[str], fold: Fold, key: str | None, own: OwnHeads) -> None:
    device = model.head.classes.device
    tuned = tune_controls(names, asdict(model.settings), fold, own, device, model.budget)
    model.controls = Controls(tuned, key, model.dim, own).to(device)
    if _is_tuned_as_a_control(model):
        name = model.settings.head
        model.head, model.options = copy.deepcopy(model.controls.heads()[name]), tuned[name].options
