"""A project at work on a folder of photos. ``LabellingSession`` and the page of ``hypmetric label`` both use one.

The slow work, which is encoding photos and fitting the classifier, happens only in ``work`` and ``finish``. All else
answers at once from what is known so far, and may be called from other threads meanwhile.
"""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import RLock

import numpy as np
import torch

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.photos import PhotoEncoder, for_examples
from hypmetric.errors import require
from hypmetric.files.decisions import Decisions, Step
from hypmetric.files.project import Project
from hypmetric.labelling import audit, steps
from hypmetric.labelling.album import Album
from hypmetric.labelling.asking import Map
from hypmetric.labelling.guesses import Guesser, Guesses
from hypmetric.labelling.opening import photos_to_label
from hypmetric.predictor.predictor import Predictor
from hypmetric.readers.projects import find_photos
from hypmetric.runtime.console import progress

CHUNK = 32  # Files that are read between two looks at the labels. That takes a few seconds on a CPU.
GROWTH = 1.5  # While photos are being read, the map and the guesses are made again when there are this many times more.


class Workspace:
    """The project, the photos that have been read, and the latest classifier's guesses.

    Attributes:
        project: The log of decisions.
        roots: The folders and files that the person named.
        paths: The files of the folder that is being labelled. Labelled photos from elsewhere serve only as examples.
        album: The photos that have been read.
        keys: The distinct readable photos of the folder among those, sorted.
        waiting: The files that have yet to be read.
        guesses: The latest classifier's answers, which may lag behind the decisions.
        revision: A number that grows whenever the album or the guesses change.
    """

    def __init__(
        self,
        project: Project,
        roots: Sequence[Path],
        paths: list[Path],
        encoder: Encoder,
        device: torch.device,
        seed: int,
        described: Mapping[str, str],
    ) -> None:
        self.project, self.roots, self.seed, self.revision = project, roots, seed, 0
        self._map: tuple[object, Map | None] = None, None  # With the `paths` that it was made for.
        self._busy = RLock()  # Held during slow work.
        self._start_reading(paths)
        self.encoder = PhotoEncoder(for_examples(encoder, self.waiting), device)
        self._guesser = Guesser(self.encoder, seed, described)

    def scan(self) -> None:
        """List the photos again, to find those that were added or moved. The others' features are in the cache."""
        self._start_reading(photos_to_label(self.roots, self.project.folder))

    def _start_reading(self, paths: list[Path]) -> None:
        self.project.note_places({}, filter(Path.is_dir, self.roots))
        places, labels = self.project.places(), self.project.decisions().labels
        labelled = [path for key in labels for path in list(filter(Path.is_file, places.get(key, ())))[:1]]
        homes = {folder: folder.resolve() for folder in {path.parent for path in (*paths, *labelled)}}
        spelt = {homes[path.parent] / path.name: path for path in paths}  # Links can give one file several paths.
        labelled = [spelt.get(homes[path.parent] / path.name, path) for path in labelled]
        shuffled = random.Random(self.seed).sample(paths, len(paths))  # The first photos then stand for all of them.
        with self._busy:
            self.waiting, self._searched = list(dict.fromkeys([*labelled, *shuffled])), False
            self.keys, self.album, self.paths = list[str](), Album({}, {}, {}, {}), dict.fromkeys(paths)
            self.guesses = Guesses({}, {}, 0, None, {})
            self.revision += 1

    # Slow work

    def _read_some(self) -> None:
        album, rest = self.album.with_photos(self.waiting[:CHUNK], self.encoder, self.paths), self.waiting[CHUNK:]
        if not rest:
            labels = self.project.decisions().labels
            if not self._searched:  # Labelled photos that have not turned up may have moved to another known folder.
                found = find_photos(self.project, labels.keys() - album.rows.keys(), album.keys)
                rest, self._searched = list(found.values()), True
            self.project.note_places({key: album.files[key] for key in labels.keys() & album.files.keys()})
        self.album = album
        self.keys = sorted({*self.keys, *album.readable(filter(self.paths.__contains__, self.waiting[:CHUNK]))})
        self.waiting = rest
        self.revision += 1

    def _taught(self, decisions: Decisions) -> dict[str, str]:
        """Return the labels that the classifier may learn from, which are all but the answers of a standing audit."""
        drawn = set(self.drawn(decisions))
        return {key: label for key, label in decisions.labels.items() if key not in drawn}

    def is_behind(self, decisions: Decisions) -> bool:
        """Return whether the guesses are due to be made again."""
        has_grown = len(self.album.keys) > self.guesses.read * (GROWTH if self.waiting else 1)
        renamed = bool(self.album.keys) and self.guesses.named != self._guesser.named(decisions)
        return has_grown or renamed or self.guesses.labels != self._taught(decisions)

    def work(self) -> bool:
        """Read some more photos, and fit again if that is due. Return whether there was anything to do."""
        with self._busy:
            if was_waiting := bool(self.waiting):
                self._read_some()
            if is_behind := self.is_behind(decisions := self.project.decisions()):
                self.guesses = self._guesser.guesses(self.album, self._taught(decisions), decisions)
                self.revision += 1
            return was_waiting or is_behind

    def read_all(self) -> None:
        """Read the photos that are still waiting."""
        with self._busy:
            for _ in progress(range(0, len(self.waiting), CHUNK), "Encoding photos") if self.waiting else ():
                self._read_some()
            while self.waiting:
                self._read_some()

    def finish(self) -> tuple[Decisions, Guesses]:
        """Do all the work that is left, and return the decisions with the guesses that belong to them."""
        with self._busy:
            self.read_all()
            while self.is_behind(decisions := self.project.decisions()):
                self.work()
            return decisions, self.guesses

    def classifier(self) -> Predictor | None:
        """Return a classifier that has learned from every label, an audit's answers too."""
        with self._busy:
            decisions, guesses = self.finish()
            if guesses.labels == decisions.labels:
                return guesses.predictor
            return self._guesser.fit(self.album, decisions.labels, decisions)

    # Quick answers

    def label(self, labels: Mapping[str, str | None], seen: int | None = None) -> Decisions:
        """Store labels by key. ``seen`` is the version of the decisions that the person was looking at."""
        files = self.album.files
        require(labels.keys() <= files.keys(), "One of those photos is not among the project's, or cannot be read.")
        return self.project.record(lambda now: steps.labelling(now, labels), seen, {key: files[key] for key in labels})

    def map(self) -> Map:
        """Return the map of the photos. There must be at least one."""
        paths, album, (made_for, made) = self.paths, self.album, self._map
        if made is None or made_for is not paths or len(album.rows) > len(made.keys) * (GROWTH if self.waiting else 1):
            made = Map(album, self.encoder.encoder.blocks)
            self._map = paths, made
        return made

    def suggest(self, count: int) -> list[str]:
        """Return the keys of the photos to label next, by the decisions as they are now."""
        decisions = self.project.decisions()
        unchecked = [key for key in self.keys if key not in decisions.labels]
        return self.map().to_ask(unchecked, decisions.labels, count) if unchecked else []

    def drawn(self, decisions: Decisions) -> list[str]:
        """Return the keys that the standing audit has drawn, answered or not."""
        return [] if self.waiting else audit.standing(decisions, self.keys)

    def draw(self, count: int, seen: int | None = None) -> Decisions:
        """Draw photos for an audit."""
        require(not self.waiting, "An audit draws from all the photos. Wait until they are encoded.")

        def drawing(now: Decisions) -> Step:
            taught = {label for key, label in self._taught(now).items() if label and key in self.album.rows}
            taught |= self._guesser.named(now).keys()
            require(len(taught) > 1, "There are no guesses to audit yet. Label photos of at least two classes.")
            return audit.drawing(now, self.keys, count, self.seed)

        return self.project.record(drawing, seen)

    def audited(self, decisions: Decisions) -> audit.Audit | None:
        """Return what the standing audit has found, once all of it is answered. Skipped photos would bias it."""
        drawn = self.drawn(decisions)
        if not drawn or not decisions.labels.keys() >= set(drawn) or self.is_behind(decisions):
            return None
        if self.guesses.predictor is None:  # The audit judged class names that are not read now.
            return None
        wrong = sum(decisions.labels[key] != self.guesses.label(key) for key in drawn)
        return audit.estimate(wrong, len(drawn), len(set(self.keys) - decisions.labels.keys()), len(self.keys))

    def to_check(self, decisions: Decisions, target: float, audited: audit.Audit | None) -> int | None:
        """Return about how many of the least certain photos remain to be checked, if there are guesses for all."""
        require(0 < target <= 1, f"The target must be above 0 and at most 1, not {target}.")
        photos, unchecked = self.guesses.photos, set(self.keys) - decisions.labels.keys()
        if self.waiting or not unchecked <= photos.keys():
            return None
        probabilities = np.array([photos[key].ranking[0][1] for key in unchecked])
        return audit.to_check(probabilities, len(self.keys), target, audited)
