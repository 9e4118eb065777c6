"""From the flags to the classifier that they ask for."""

import argparse
from collections import Counter
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path

from hypmetric import limits
from hypmetric.console import log
from hypmetric.devices import choose_device, describe
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.join_names import PHOTO_ENCODER
from hypmetric.encoders.photos import PhotoEncoder
from hypmetric.encoders.request import encoder_request
from hypmetric.errors import InputError, listing, require
from hypmetric.experiments.labelling import inputs
from hypmetric.experiments.labelling.class_names import Classes, aligned
from hypmetric.experiments.labelling.flags import columns_from, policy_from
from hypmetric.experiments.process import find_modules_here, load_timm_alone
from hypmetric.files import checkpoints
from hypmetric.predictor import Predictor
from hypmetric.predictor.extending import with_more_prototypes
from hypmetric.predictor.fitting import fit_predictor
from hypmetric.predictor.model import NO_CUT
from hypmetric.predictor.policy import Policy
from hypmetric.predictor.support import Support


class Request:
    """The flags, checked, and the files that they name. Nothing is encoded before ``build``."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, model = options, options.model
        require(bool(model or options.support), "There are no classes yet. Give examples of them with --support DIR.")
        require(
            model is None or (options.encoder is None and options.size is None and options.fit is None),
            "A trained model brings its own encoder. Drop --encoder, --size and --fit.",
        )
        require(
            not options.add or (model is not None and not options.support),
            "--add is for the classifier of --model. To start from several sets of examples, repeat --support.",
        )
        policy = policy_from(options, Policy())  # A wrong number need not wait for the encoder.
        limits.require_seed("--seed", options.seed)
        limits.require_at_most("--size", options.size, limits.IMAGE_SIDE)
        self.device = choose_device(options.device)
        found = [
            inputs.labelled_photos(root, ["train"], columns_from(options)) for root in options.support or options.add
        ]
        self.sources = [source.files for source in found]
        self._manifests = [manifest for source in found for manifest in source.manifests]
        if guessed := [manifest for source in found for manifest in source.guessed]:
            log.warning(
                "Any unchecked answers in %s become examples, and make the estimate too high.", listing(guessed)
            )
        self.pile = inputs.loose_photos(options.unlabelled, "to learn from")
        if options.support:
            names = Counter(file.label for files in self.sources for file in files)
            require(
                len(names) > 1, f"{listing(options.support)} needs at least two classes, each a sub-folder of images."
            )
            require(not policy.unknown or policy.unknown_above is not None or max(names.values()) > 1, NO_CUT)

    @property
    def model_file(self) -> list[Path]:
        """The file behind ``--model``, if there is one."""
        return [checkpoints.in_run_folder(self.options.model)] if self.options.model else []

    @property
    def photo_files(self) -> list[Path]:
        """The manifests, the examples and the pile."""
        examples = [file.path for files in self.sources for file in files]
        return [*self._manifests, *examples, *self.pile]

    def build(self) -> Predictor:
        """Load or fit the classifier."""
        options, trust_code = self.options, self.options.trust_code == "true"
        log.info("Device: %s.", describe(self.device))
        log.info("Loading %s.", options.model or "the encoder")
        load_timm_alone()
        if trust_code:
            find_modules_here()
        old = None if options.model is None else Predictor.load(options.model, trust_code)
        self._encoder = old.encoder if old else self._new_encoder()
        if old is not None and not options.support:
            require(bool(old.classes), "There are no classes yet. Give examples of them with --support DIR.")
            predictor = self._extended(old) if options.add or self.pile else old
        else:
            if old is not None and old.classes:
                log.warning("--support replaces the model's classes, %s. --add would keep them.", listing(old.classes))
            predictor = self._fitted(self._examples({}, None), old)
        remembered = old.policy if old else Policy()
        if options.support:  # A cut that was set for other classes says nothing about these.
            remembered = replace(remembered, unknown_above=None)
        predictor.policy = policy_from(options, remembered)
        if predictor.policy.unknown:
            predictor.unknown_above()  # If there can be no cut, say so before the queries are encoded.
        return predictor

    def _new_encoder(self) -> Encoder:
        return encoder_request(
            self.options.encoder or PHOTO_ENCODER, {"size": self.options.size, "fit": self.options.fit}
        ).build()

    @cached_property
    def encoder(self) -> PhotoEncoder:
        """That of the built classifier."""
        if self._encoder is None:
            raise InputError(
                f"{self.options.model} was trained on features, so it cannot read photos. Use FewShotClassifier."
            )
        return PhotoEncoder(self._encoder, self.device)

    def _examples(self, known: Classes, kept: Support | None) -> Support:
        """The examples that a model of the ``known`` classes has kept, and then each source's."""
        given, named = [], set()
        for found in self.sources:
            files = aligned(found, known, may_be_new=True)
            known = {file.label: file.groups for file in files} | known
            named |= {file.label for file in files}
            given.append(inputs.encode_labelled(self.encoder, files, "support images"))
        parts = [kept.renamed({name: str(name) for name in kept.classes}), *given] if kept else given
        support = reduce(Support.followed_by, parts)
        readable = {label for part in parts for label in part.labels}
        lost = sorted(named - readable)
        require(not lost, f"No image of {listing(lost)} can be read. Replace them, or remove the class.")
        final = set(zip(support.keys, support.labels, strict=True))
        if changed := {pair for part in parts for pair in zip(part.keys, part.labels, strict=True)} - final:
            log.info("Examples whose label a later one has replaced: %d.", len(changed))
        if emptied := sorted(readable - set(support.labels)):
            log.warning("Every example of %s has a later label, so that class is gone.", listing(emptied))
        if kept and set(support.labels) <= set(
            map(str, kept.classes)
        ):  # Labels from Python may be numbers, and stay so.
            support = support.renamed({str(name): name for name in kept.classes})
        here = {key: path for part in given for key, path in zip(part.keys, part.paths, strict=True)}
        return support.with_views(self.encoder, [here.get(key) for key in support.keys], "closer views")

    def _fitted(self, support: Support, trained: Predictor | None) -> Predictor:
        require(len(support.classes) > 1, f"Only the class {support.classes[0]} is left. Give examples of another.")
        log.info("Support: %d images of %d classes.", len(support.labels), len(support.classes))
        pile = None
        if self.pile:
            encoded = inputs.encode(self.encoder, self.pile, "unlabelled photos")
            pile = encoded.features[encoded.readable]
        return fit_predictor(support, self._encoder, trained, pile, seed=self.options.seed)

    def _extended(self, old: Predictor) -> Predictor:
        """The saved classifier with more examples, or with a pile."""
        known = dict(zip(map(str, old.classes), old.tree.parents, strict=True))
        if old.support is None:
            require(
                not self.pile, "That model has kept no examples to learn from a pile with. Give them with --support."
            )
            log.warning("That model has kept only its prototypes, so its preparation stays, and there is no estimate.")
            return with_more_prototypes(old, self._examples(known, None))
        if old.calibration.adopted and not self.pile:
            log.warning("The model had learned from unlabelled photos. Give --unlabelled again to keep that.")
        return self._fitted(self._examples(known, old.support), old if old.borrowed else None)
