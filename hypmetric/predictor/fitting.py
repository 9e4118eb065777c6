"""Fitting a classifier to a small support set, with every choice made by cross-validation on it."""

from dataclasses import replace

import torch
from torch import Tensor

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.text import text_model_of
from hypmetric.errors import require
from hypmetric.files.storage import digest
from hypmetric.heads.preparation import Preparation, Spectra
from hypmetric.models.model import Model
from hypmetric.predictor.candidates import FIXED, GENERATOR, LOGISTIC, new_head, reused_head
from hypmetric.predictor.names import NamePrior
from hypmetric.predictor.novelty import Novelty
from hypmetric.predictor.pool import Pool
from hypmetric.predictor.predictor import HeldOutPredictions, Predictor
from hypmetric.predictor.preparations import are_measurements, embedding_preparation, few_example_preparations
from hypmetric.predictor.refining import UselessPool, refined
from hypmetric.predictor.settings import SETTINGS, PoolSettings
from hypmetric.predictor.support import Support
from hypmetric.predictor.validation import Choice, CrossValidation
from hypmetric.runtime.console import log
from hypmetric.runtime.randomness import seeded
from hypmetric.selection.calibration import Calibration
from hypmetric.selection.search import Training, Trial
from hypmetric.splits.folds import folds_to_hold

BY_NAMES = "the class names alone"


def _choose(preparations: list[Preparation], validation: CrossValidation, train_generator: bool | None) -> Choice:
    """Choose the best preparation under the fixed distance, and then another head only if it is clearly better."""
    fixed = [new_head(FIXED, preparation) for preparation in preparations]
    best = validation.best(fixed, validation.folds) if validation.can_choose else None
    preparation = preparations[0] if best is None else best.candidate.preparation
    if train_generator:
        return validation.tried(new_head(GENERATOR, preparation))
    if best is None:
        return Choice(fixed[0], None)
    examples, dim = validation.features.shape
    rivals = [new_head(LOGISTIC, preparation)] if len(best.labels) >= SETTINGS.choice.least_for_logistic else []
    # With fewer examples than features the whitening already tells them all apart, and leaves nothing to learn.
    if train_generator is None and len(best.labels) >= SETTINGS.choice.least_for_generator and examples >= dim:
        rivals.append(new_head(GENERATOR, preparation))
    for rival in rivals:
        if best.accuracy() <= 0.99 and validation.may_beat(rival, best):
            trial = validation.best([rival], validation.folds)
            best = trial if validation.weighting.gain(trial.hits, best.hits) > SETTINGS.choice.clear_gain else best
    return Choice(best.candidate, best)


def _assembled(support: Support, model: Model, novelty: Novelty | None, borrowed: bool) -> Predictor:
    """Return the model as a classifier, with the examples' class tree and with the class names weighed."""
    names, classes = None, model.classes
    if support.names and model.encoder is not None:
        vectors, start = [support.names[label].vector for label in classes], text_model_of(model.encoder).start
        names = NamePrior().fit(torch.stack(vectors), start, support.features, support.numbers(classes))
    parents = [support.parents.get(name, ()) for name in classes]
    predictor = Predictor(model, parents, novelty, support if support.keys or names else None, None, borrowed, names)
    predictor.fitted_to = digest(support.features.numpy().tobytes(), list(map(str, support.labels)))
    return predictor


def _by_names_alone(support: Support, encoder: Encoder | None, pooled: bool) -> Predictor:
    """Return the classifier for examples of no class or of one, in which the head has nothing to do."""
    method = (
        f"{BY_NAMES}, without the unlabelled examples, as those need examples to start from" if pooled else BY_NAMES
    )
    dim, classes = support.features.shape[1], support.all_classes
    calibration = Calibration(method, review_threshold=None, untested=tuple(range(len(classes))), head=BY_NAMES)
    return _assembled(support, Model(encoder, FIXED.build_head(dim), FIXED, dim, classes, calibration), None, False)


def _held_out_novelties(trained: Predictor, validation: CrossValidation) -> Tensor:
    """Return how far a trained head finds each example from the classes of the others, ``[H]``."""
    folds, candidate, novelties = validation.folds or validation.folds_of_all(), reused_head(trained), [torch.zeros(0)]
    for fold in folds[: folds_to_hold(SETTINGS.doubt.enough_held_out, folds)]:
        prepared = fold.prepared(trained.head.preparation)
        head = candidate.fit(Training(None, prepared.features, prepared.labels))
        novelties.append(head.remoteness()(prepared.held_out.inputs))
    return torch.cat(novelties)


def _add_estimate(predictor: Predictor, support: Support, validation: CrossValidation, trial: Trial | None) -> None:
    """Give the classifier its estimate, and what it took each example for while that was held out, names included."""
    held_out = HeldOutPredictions(torch.full((validation.examples,), -1), torch.zeros(validation.examples))
    truth, hits = support.numbers(predictor.classes)[validation.rows], None
    if trial is not None:
        features = support.features[validation.rows]
        best = predictor.probabilities(features, trial.scores.logits, torch.ones(len(features), 1)).max(-1)
        held_out.classes[validation.rows], held_out.probabilities[validation.rows] = best.indices, best.values
        hits = best.indices == truth
    untested = tuple(sorted(set(range(len(predictor.classes))) - set(truth.tolist())))
    predictor.calibration = replace(validation.with_estimate(predictor.calibration, hits), untested=untested)
    predictor.held_out = held_out if predictor.support else None


@torch.no_grad()
def fit_predictor(
    support: Support,
    encoder: Encoder | None,
    trained: Predictor | None = None,
    unlabelled: Tensor | None = None,
    train_generator: bool | None = None,
    seed: int = 0,
    pool_settings: PoolSettings = SETTINGS.pool,
) -> Predictor:
    """Fit to the examples, with the head of ``trained`` if given, and with a pool's features ``[U, n]`` if given."""
    if len(support.classes) < 2:
        return _by_names_alone(support, encoder, pooled=unlabelled is not None)
    if trained is not None and (not trained.has_head or trained.head.needs_images):
        trained = None
    dim, blocks = support.features.shape[1], encoder.blocks if encoder is not None and support.keys else ()
    if trained is not None:
        require(dim == trained.dim, f"The model takes {trained.dim} features, but the support set has {dim}.")
    preparations = few_example_preparations(support.features, blocks, viewed=bool(support.views))
    usual = embedding_preparation(dim, blocks, viewed=bool(support.views))
    with seeded(seed):
        validation = CrossValidation(support)
        features, labels = validation.features, validation.labels
        spectra: Spectra = {}

        if trained is None:
            choice = _choose(preparations, validation, train_generator)
            if validation.is_slow:
                log.info("Fitting %s to all examples.", choice.candidate.name)
            head = choice.candidate.fit(Training(choice.candidate.preparation, features, labels, spectra))
            factor = SETTINGS.choice.usual_logit_scale if preparations[0] == usual else 1
            untried = Calibration("", logit_scale=factor, review_threshold=None)
        else:
            choice = validation.tried(reused_head(trained), lambda fold: fold.prepared(trained.head.preparation))
            head = choice.candidate.fit(Training(None, trained.head.preparation(features), labels))
            untried = trained.calibration

        method, pooled = choice.candidate.name, None
        if unlabelled is not None:
            pool = Pool(unlabelled, support.features, support.numbers(), usual, pool_settings)
            support = support._replace(pool=pool.photos)
            try:
                pooled = refined(choice, validation, pool, trained.head.preparation if trained else None)
            except UselessPool as reason:
                method += f", without the unlabelled examples, as {reason}"
            else:
                choice, head = pooled.choice, pooled.head
                method += f", refined by {len(pooled.scores.logits):,} unlabelled examples"
        calibration = validation.calibration(method, choice.trial, untried)
        calibration = pooled.calibration(calibration) if pooled else calibration

        if validation.is_slow:
            log.info("Measuring how unfamiliar the held-out examples look.")
        steps = Preparation() if are_measurements(features) and not blocks else usual
        novelty = Novelty().fit(
            Training(steps, features, labels, spectra), validation.folds or validation.folds_of_all()
        )
    calibration = replace(calibration, head=choice.candidate.name, doubtful=novelty.doubtful_range())
    if pooled and choice.trial is None and steps.normalize:  # Nothing has tested the pool.
        calibration = replace(calibration, second_opinion=True)
    model = Model(encoder, head, choice.candidate.options["settings"], dim, support.all_classes, calibration)
    model.training_classes = trained.training_classes if trained else None
    predictor = _assembled(support, model, novelty, borrowed=trained is not None)
    _add_estimate(predictor, support, validation, choice.trial)
    if trained is not None and not pooled:  # A pool draws the classes towards its out-of-distribution photos.
        predictor.head_novelties = _held_out_novelties(trained, validation)
    return predictor
