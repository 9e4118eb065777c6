"""The flags by which ``classify``, ``score`` and ``export`` ask for a classifier, and loading or fitting it."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from hypmetric.cli.shared_flags import Add, add_column_flags, add_precision_flag, add_trust_flag, trusts_code
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.join_names import ACCURATE, PHOTO_ENCODER, PHOTO_FIT
from hypmetric.encoders.photos import PhotoEncoder, for_examples
from hypmetric.encoders.request import photo_encoder
from hypmetric.errors import InputError, listing, require
from hypmetric.files.storage import digest
from hypmetric.formats import checkpoints
from hypmetric.images.identity import hash_of_file, photo_key, photo_keys
from hypmetric.predictor import gathering
from hypmetric.predictor.class_names import classes_of
from hypmetric.predictor.extending import with_more_prototypes
from hypmetric.predictor.fitting import fit_predictor
from hypmetric.predictor.policy import Policy
from hypmetric.predictor.predictor import NO_CUT, Predictor
from hypmetric.predictor.support import Support
from hypmetric.readers.answers import HOW_TO_LABEL
from hypmetric.readers.class_lists import class_file, described_classes
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.readers.spellings import spelt_as
from hypmetric.runtime import limits
from hypmetric.runtime.console import log
from hypmetric.runtime.devices import choose_device, describe
from hypmetric.runtime.process import load_timm_alone

NO_CLASSES = "There are no classes yet. Give examples of them with --support DIR, or name them with --classes."
NO_NAMES = "That model has kept no examples, so --classes cannot add to it. Give them with --support."


def add_encoder_flags(add: Add) -> None:
    """Add the flags that say how photos and class names become features, with a parser's ``add_argument``."""
    names = "the classes' names, or a file with a name and perhaps a description on each line; they need no examples"
    add("--classes", nargs="+", default=[], metavar="NAME", help=names)
    default = f"by default {PHOTO_ENCODER}, and with --classes the slower `{ACCURATE}`"
    add("--encoder", help=f"a timm or Hugging Face model, or several joined; {default}")
    add("--size", type=int, help="the encoder's input size; by default its own")
    add("--fit", choices=["crop", "squash", "pad"], help=f"how a photo becomes square; by default {PHOTO_FIT}")
    add_precision_flag(add)
    add("--device", default="auto", help="where photos are encoded: cpu, cuda or mps; by default a GPU if there is one")
    add("--seed", type=int, default=0, help="seed of the cross-validation and other random choices")


def require_text_model(options: argparse.Namespace) -> None:
    """Refuse class names beside the default encoder, if that is named. Otherwise it would give way to another."""
    lacks_text = options.classes and options.encoder == PHOTO_ENCODER
    require(not lacks_text, f"{PHOTO_ENCODER} has no text model to read --classes. Drop --encoder, or give examples.")


def encoder_of_flags(options: argparse.Namespace) -> Encoder:
    """Build the encoder that those flags ask for."""
    require_text_model(options)
    name, fit, precision = options.encoder or PHOTO_ENCODER, options.fit or PHOTO_FIT, options.precision or "auto"
    return photo_encoder(name, options.size, fit, precision, bool(options.classes))


def add_classifier_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that ``classify``, ``score`` and ``export`` share. Each of them adds ``model`` in its own way."""
    add = parser.add_argument_group("the classifier").add_argument
    paths: dict[str, Any] = {"type": Path, "action": "append", "default": []}
    examples = "class folders of examples, a manifest or a project; repeatable, and a later label wins"
    add("--support", **paths, metavar="DIR", help=examples)
    further = "more examples or classes for a saved classifier, which needs none of its old photos"
    add("--add", **paths, metavar="DIR", help=further)
    pool = "photos with no labels to learn from, such as those to be labelled; repeatable"
    add("--unlabelled", **paths, metavar="PATH", help=pool)
    add_column_flags(add)
    add_encoder_flags(add)
    add_trust_flag(add)

    answers = parser.add_argument_group("further answers", "A saved classifier remembers these.")
    answers.add_argument("--unknown", action=argparse.BooleanOptionalAction, help="say which photos are of no class")
    add = answers.add_mutually_exclusive_group().add_argument
    share = f"the share of known photos that may be called unknown; by default {Policy.unknown_share}"
    add("--unknown_share", type=float, metavar="SHARE", help=share)
    add("--unknown_above", type=float, metavar="NOVELTY", help="the cut itself, such as one that `score` suggests")
    confidence = f"how probable the coarse answer, `group`, must be; by default {Policy.confidence}"
    answers.add_argument("--confidence", type=float, metavar="P", help=confidence)


def classifier_identity(files: list[Path], fitting: list[Any], policy: list[Any]) -> str:
    """Hash a classifier's file, the inputs of any fitting on top of it, and the flags that make photos unknown."""
    return digest(list(map(hash_of_file, files)), fitting, [value for value in policy if value is not None])


def _with_flags(policy: Policy, options: argparse.Namespace) -> Policy:
    """Return the policy as the flags change it. A flag that sets an answer's threshold also turns that answer on."""
    if options.unknown_share is not None:
        policy = replace(policy, unknown=True, unknown_share=options.unknown_share, unknown_above=None)
    if options.unknown_above is not None:
        policy = replace(policy, unknown=True, unknown_above=options.unknown_above)
    if options.confidence is not None:
        policy = replace(policy, groups=True, confidence=options.confidence)
    return policy if options.unknown is None else replace(policy, unknown=options.unknown)


class Request:
    """The classifier that the flags ask for.

    Making a request checks the flags and lists the photos, which is quick. Nothing is encoded before ``build``.

    Attributes:
        model_file: A list that holds the file behind ``--model``, or is empty without that flag.
        columns: What the flags say of the examples' layout.
        described: The classes of ``--classes``, each with its description.
        sources: The labelled photos of each ``--support`` or ``--add``.
        pool: The unlabelled photos to learn from: those of ``--unlabelled``, then the unlabelled rows of tables.
        needs_fitting: Whether there is anything to learn from. If not, the model is used as it was saved.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, model = options, options.model
        require(bool(model or options.support or options.classes), NO_CLASSES)
        require(
            model is None
            or all(one is None for one in (options.encoder, options.size, options.fit, options.precision)),
            "A trained model brings its own encoder. Drop --encoder, --size, --fit and --precision.",
        )
        require(
            not options.add or (model is not None and not options.support),
            "--add is for the classifier of --model. To start from several sets of examples, repeat --support.",
        )
        policy = _with_flags(Policy(), options)  # This refuses a wrong number before the encoder is loaded.
        limits.require_seed("--seed", options.seed)
        limits.require_at_most("--size", options.size, limits.IMAGE_SIDE)
        self.device = choose_device(options.device)
        self.columns, self.described = LayoutFlags.of(options), described_classes(options.classes, options.encoding)
        self.sources = gathering.example_sources(options.support or options.add, self.columns)
        self._examples = [file.path for source in self.sources for file in source.files]
        unlabelled_rows = [path for source in self.sources for path in source.unlabelled]
        self.pool = list(dict.fromkeys(gathering.loose_photos(options.unlabelled, "to learn from") + unlabelled_rows))
        self.needs_fitting = bool(self.sources or self.pool or self.described)
        if options.support or not model:
            names = Counter(file.label for source in self.sources for file in source.files)
            remedy = f". {HOW_TO_LABEL}" if unlabelled_rows else ", each a sub-folder of images."
            few = "Name at least two classes with --classes, with spaces between them."
            few = f"{listing(options.support)} needs at least two classes{remedy}" if options.support else few
            require(len({*names, *self.described}) > 1, few)
            require(not policy.unknown or policy.unknown_above is not None or max([0, *names.values()]) > 1, NO_CUT)
        self.model_file = [checkpoints.in_run_folder(model)] if model else []

    def input_files(self) -> list[Path]:
        """Return the manifests, the examples and the unlabelled photos, none of which an output may overwrite."""
        manifests = [manifest for source in self.sources for manifest in source.manifests]
        class_list = filter(None, [class_file(self.options.classes)])
        return [*manifests, *class_list, *self._examples, *self.pool]

    def identity(self) -> str:
        """Hash everything that decides the classifier's answers. No photo is encoded for this."""
        options = self.options
        examples = [[(photo_key(file.path), file.label) for file in source.files] for source in self.sources]
        pool = sorted(set(photo_keys(self.pool)))
        fitting = [examples, pool, options.encoder, options.size, options.fit, options.seed]
        fitting += [(key, one.no_class) for source in self.sources for key, one in sorted(source.withdrawn.items())]
        groups = [file.group for source in self.sources for file in source.files]
        fitting += [part for part in (self.described, groups, [options.precision]) if any(part)]
        policy = [options.unknown, options.unknown_share, options.unknown_above]
        return classifier_identity(self.model_file, fitting if self.needs_fitting else [], policy)

    def build(self, photos: Sequence[Path] = ()) -> Predictor:
        """Load or fit the classifier, and give it the policy of the flags. It is going to be asked about ``photos``."""
        options, trust_code = self.options, trusts_code(self.options.trust_code)
        log.info("Device: %s.", describe(self.device))
        log.info("Loading %s.", options.model or "the encoder")
        load_timm_alone()
        old = None if options.model is None else Predictor.load(options.model, trust_code)
        if old is not None and old.support is not None:
            old.support = old.support.rekeyed([*self._examples, *photos])
        self._encoder = old.encoder if old else for_examples(encoder_of_flags(options), self._examples)
        policy = old.policy if old else Policy()
        if old is not None and not options.support:
            require(bool(old.classes), NO_CLASSES)
            require(not self.described or old.support is not None, NO_NAMES)
            predictor = self._extended(old) if self.needs_fitting else old
        else:
            if old is not None and old.classes:
                log.warning("--support replaces the model's classes, %s. --add would keep them.", listing(old.classes))
            predictor = self._fitted(gathering.gather_examples(self.encoder, self.sources, {}, None), old)
            policy = replace(policy, unknown_above=None)  # A cut that was set for other classes does not suit these.
        predictor.policy = _with_flags(policy, options)
        if predictor.policy.unknown:
            predictor.unknown_above()  # If there can be no cut, this says so before the queries are encoded.
        return predictor

    @cached_property
    def encoder(self) -> PhotoEncoder:
        """The classifier's encoder, on the chosen device. It is known only once ``build`` has been called."""
        if self._encoder is None:
            remedy = "Use FewShotClassifier."
            raise InputError(f"{self.options.model} was trained on features, so it cannot read photos. {remedy}")
        return PhotoEncoder(self._encoder, self.device)

    def _fitted(self, support: Support, trained: Predictor | None) -> Predictor:
        """Fit a classifier to the examples and the unlabelled photos, keeping the head of ``trained`` if given."""
        if self.described and not all(isinstance(label, str) for label in support.all_classes):
            support = support.renamed({label: str(label) for label in support.all_classes})
        support = support.with_names(self.encoder.encoder, spelt_as(support.all_classes, self.described))
        left = f"Only the class {support.all_classes[0]}" if support.all_classes else "No class"
        require(len(support.all_classes) > 1, f"{left} is left. Give examples of another.")
        if support.labels:
            log.info("Support: %d images of %d classes.", len(support.labels), len(support.classes))
        pool = support.pool
        if self.pool:
            encoded = gathering.encode(self.encoder, self.pool, "unlabelled photos")
            new = encoded.features[[row for row in encoded.readable if encoded.keys[row] not in support.no_class]]
            pool = new if pool is None else torch.cat([pool, new])
        return fit_predictor(support, self._encoder, trained, pool, seed=self.options.seed)

    def _extended(self, old: Predictor) -> Predictor:
        """Return the saved classifier after it has learned from further examples or from unlabelled photos."""
        if old.support is None:
            message = "That model has kept no examples, which it needs to learn from unlabelled photos."
            require(not self.options.unlabelled, f"{message} Give them with --support.")
            log.warning("That model has kept only its prototypes, so its preparation stays, and there is no estimate.")
        elif old.calibration.adopted and old.support.pool is None and not self.options.unlabelled:  # Before format 4.
            log.warning("The model had learned from unlabelled photos. Give --unlabelled again to keep that.")
        support = gathering.gather_examples(self.encoder, self.sources, classes_of(old), old.support)
        if old.support is None:
            return with_more_prototypes(old, support)
        return self._fitted(support, old if old.borrowed else None)
