"""Fitting the classifier of ``hypmetric classify`` to a project's labels, and keeping its answers for each photo."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from torch import Tensor

from hypmetric.encoders.join_names import ACCURATE
from hypmetric.encoders.photos import Encoded, PhotoEncoder
from hypmetric.files.decisions import NO_CLASS, Decisions
from hypmetric.images.decoding import shot_of
from hypmetric.labelling.album import Album
from hypmetric.labelling.steps import present_name
from hypmetric.predictor.fitting import fit_predictor
from hypmetric.predictor.labelled import RANKED, LabelledPhoto, guess
from hypmetric.predictor.policy import Policy
from hypmetric.predictor.predictor import Predictor
from hypmetric.predictor.support import Name, Support

POOL = 1000  # The most unlabelled photos to learn from. `classify` takes more, but here a person is waiting.
CHUNK = 2048  # Photos whose features are copied into one tensor at a time.


class Guesses(NamedTuple):
    """What one classifier says. There is none until two classes have a photo, or a name that is read.

    Attributes:
        labels: The labels that it was fitted to, by key.
        named: The classes whose names it has read, with their descriptions.
        read: How many files had been read by then.
        predictor: The classifier.
        photos: Its own answer for each photo by key, whatever label a person has given.
    """

    labels: Mapping[str, str]
    named: Mapping[str, str]
    read: int
    predictor: Predictor | None
    photos: Mapping[str, LabelledPhoto]

    def label(self, key: str) -> str | None:
        """Return the class that the classifier gives a photo, if it has an answer."""
        photo = self.photos.get(key)
        return str(self.predictor.classes[photo.ranking[0][0]]) if self.predictor and photo else None


class Guesser:
    """Fits again and again. It keeps the examples' views and EXIF, which would take longer to read than the fitting.

    ``described`` holds the descriptions of the classes that the command has named. If there are any, or if the encoder
    is ``accurate``, the name of every class is read.
    """

    def __init__(self, encoder: PhotoEncoder, seed: int, described: Mapping[str, str]) -> None:
        self.encoder, self.seed, self.described = encoder, seed, described
        self._views: dict[str, Tensor] = {}
        self._names: dict[str, Name] = {}
        self._shot_of = cache(shot_of)

    def named(self, decisions: Decisions) -> dict[str, str]:
        """Return the classes whose names are read, with their descriptions. Those follow a class that is renamed."""
        texts = {present_name(decisions, name): text for name, text in self.described.items()}
        reads = bool(self.described) or self.encoder.encoder.spec.name == ACCURATE
        return {name: self.described.get(name) or texts.get(name, "") for name in decisions.classes if reads}

    def _support(self, album: Album, labels: Mapping[str, str], decisions: Decisions) -> Support:
        keys, named = sorted(key for key, label in labels.items() if label and key in album.rows), self.named(decisions)
        classes, files = [labels[key] for key in keys], [album.files[key] for key in keys]
        support = Support.of_photos(
            files,
            Encoded(album.features(keys) if keys else Support.empty(self.encoder.encoder).features, {}, keys),
            classes,
            [decisions.groups.get(key, "") for key in keys],
            {name: tuple(decisions.classes[name]) for name in (*classes, *named)},
            self._shot_of,
        )
        support = support._replace(
            views={key: self._views[key] for key in keys if key in self._views},
            names={name: self._names[name] for name in named if name in self._names},
            no_class=frozenset(key for key, label in labels.items() if label == NO_CLASS),
        )
        return support.with_views(self.encoder, files).with_names(self.encoder.encoder, named)

    def fit(self, album: Album, labels: Mapping[str, str], decisions: Decisions) -> Predictor | None:
        """Fit to the photos that have a class and to the names, and learn from the photos that have no label yet."""
        if len({label for key, label in labels.items() if label and key in album.rows} | {*self.named(decisions)}) < 2:
            return None
        support = self._support(album, labels, decisions)
        self._views |= support.views
        self._names |= support.names
        unlabelled = sorted(album.rows.keys() - labels.keys())[:POOL]  # Hashes sort into a random order.
        features = album.features(unlabelled) if unlabelled else None
        return fit_predictor(support, self.encoder.encoder, unlabelled=features, seed=self.seed)

    def guesses(self, album: Album, labels: Mapping[str, str], decisions: Decisions) -> Guesses:
        """Fit, and answer for every photo of the album."""
        photos: dict[str, LabelledPhoto] = {}
        predictor = self.fit(album, labels, decisions)
        if predictor:
            has_cut = predictor.novelty is not None and len(predictor.novelty.held_out) > 0
            has_cut = has_cut and not predictor.only_named
            predictor.policy, every = Policy(unknown=has_cut), list(album.rows)
            for keys in (every[start : start + CHUNK] for start in range(0, len(every), CHUNK)):
                answers = guess(
                    predictor, [album.files[k] for k in keys], Encoded(album.features(keys), {}, keys), RANKED
                )
                photos |= zip(keys, answers, strict=True)
            predictor.policy = Policy()  # Unknown photos are pointed out, but only a person sets a photo apart.
        return Guesses(labels, self.named(decisions), len(album.keys), predictor, photos)
