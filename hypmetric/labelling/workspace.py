"""A project at work on a folder of photos. ``LabellingSession`` and the page of ``hypmetric label`` both use one.

The slow work, which is encoding photos and fitting the classifier, happens only in ``work`` and ``finish``. All else
answers at once from what is known so far, and may be called from other threads meanwhile.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any

import torch

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.photos import PhotoEncoder, for_examples
from hypmetric.errors import require
from hypmetric.files.decisions import Decisions, Step
from hypmetric.files.project import Project
from hypmetric.files.storage import digest
from hypmetric.images.tone_mapping import ToneMapping
from hypmetric.labelling import audit, steps
from hypmetric.labelling.album import Album
from hypmetric.labelling.asking import Map
from hypmetric.labelling.former_keys import former_audit_stands, note_fragile_keys
from hypmetric.labelling.guesses import Guesser, Guesses
from hypmetric.labelling.opening import groups_by_level, photos_to_label
from hypmetric.labelling.setup import Setup
from hypmetric.labelling.steps import photos_in_words
from hypmetric.predictor.predictor import Predictor
from hypmetric.readers.projects import GROUPS, find_photos
from hypmetric.runtime.console import log, progress

CHUNK = 32  # Files that are read between two looks at the labels. That takes a few seconds on a CPU.
GROWTH = 1.5  # While photos are being read, the map and the guesses are made again when there are this many times more.


class Workspace:
    """The project, the photos that have been read, and the latest classifier's guesses.

    Attributes:
        project: The log of decisions.
        roots: The folders and files that the person named.
        setup: The settings in force.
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
        setup: Setup,
    ) -> None:
        self.project, self.roots, self.setup, self.seed, self.revision = project, roots, setup, setup.seed or 0, 0
        self._map: tuple[object, Map | None] = None, None  # With the `paths` that it was made for.
        self._busy = RLock()  # Held during slow work.
        self._start_reading(paths)
        self.encoder = PhotoEncoder(for_examples(encoder, self.waiting), device)
        self._guesser = Guesser(self.encoder, self.seed, setup.described)

    def scan(self) -> None:
        """List the photos again, to find those that were added or moved. The others' features are in the cache."""
        self._start_reading(photos_to_label(self.roots, self.project.folder))

    def refresh(self) -> None:
        """Read everything, and again if any file has been changed, moved or removed since it was read."""
        with self._busy:
            self.read_all()
            changed = self.album.changed_files()
            if changed:
                some = photos_in_words(len(changed))
                log.warning("%s changed on disk, such as %s. The folder is read again.", some, changed[0])
                self.scan()
                self.read_all()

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
            self.keys, self.album, self.paths = list[str](), Album({}, {}, {}, {}, {}), dict.fromkeys(paths)
            self.guesses, self._groups = Guesses({}, {}, 0, None, {}), self.project.note(GROUPS) or {}
            self.revision += 1

    # Slow work

    def _read_some(self) -> None:
        album, rest = self.album.with_photos(self.waiting[:CHUNK], self.encoder, self.paths), self.waiting[CHUNK:]
        in_folder = album.readable_files(filter(self.paths.__contains__, self.waiting[:CHUNK]))
        by_level = groups_by_level(self.roots, in_folder, self.setup.group_level)
        self._groups |= {album.keys[path]: name for path, name in by_level.items()}
        if not rest:
            self.project.set_note(GROUPS, self._groups or None)
            labels = self.project.decisions().labels
            if not self._searched:  # Labelled photos that have not turned up may have moved to another known folder.
                found = find_photos(self.project, labels.keys() - album.rows.keys(), album.keys)
                rest, self._searched = list(found.values()), True
            places = {key: album.files[key] for key in labels.keys() & album.files.keys()}
            self.project.note_places(places)
            note_fragile_keys(self.project, places)
        self.album = album
        self.keys = sorted({*self.keys, *map(album.keys.__getitem__, in_folder)})
        if not rest and (decisions := self.project.decisions()).audit and "folder" not in decisions.audit:
            self._restate_former_audit(decisions)
        self.waiting = rest
        self.revision += 1

    def _taught(self, decisions: Decisions) -> dict[str, str]:
        """Return the labels that the classifier may learn from, which are all but the answers of a standing audit."""
        drawn = set(audit.standing(decisions))
        return {key: label for key, label in decisions.labels.items() if key not in drawn}

    def _with_groups(self, decisions: Decisions) -> Decisions:
        return replace(decisions, groups=decisions.groups | self._groups)

    def _restate_former_audit(self, decisions: Decisions) -> None:
        """Give an audit of format 1 the guesses that it judges, if it still holds."""
        former, drawn = decisions.audit["basis"], decisions.audit["drawn"]
        restated: dict[str, Any] = {"folder": ""}
        if former_audit_stands(self.project, decisions, self.album.readable_files(self.paths)):
            taught = {key: label for key, label in decisions.labels.items() if key not in drawn}
            guessed = self._guessed(self._guesser.guesses(self.album, taught, self._with_groups(decisions)))
            if guessed:
                restated = audit.record(decisions, drawn, guessed, self.folder_hash(), len(self.keys))
        self.project.restate({former: restated})

    def is_behind(self, decisions: Decisions) -> bool:
        """Return whether the guesses are due to be made again."""
        has_grown = len(self.album.keys) > self.guesses.read * (GROWTH if self.waiting else 1)
        renamed = bool(self.album.keys) and self.guesses.named != self._guesser.named(decisions)
        return has_grown or renamed or self.guesses.labels != self._taught(decisions)

    def work(self) -> bool:
        """Read some more photos, and fit again if that is due. Return whether there was anything to do."""
        with self._busy:
            was_waiting = bool(self.waiting)
            if was_waiting:
                self._read_some()
            decisions = self.project.decisions()
            is_behind = self.is_behind(decisions)
            if is_behind:
                self.guesses = self._guesser.guesses(self.album, self._taught(decisions), self._with_groups(decisions))
                self.revision += 1
            return was_waiting or is_behind

    def read_all(self) -> None:
        """Read the photos that are still waiting."""
        with self._busy:
            if self.waiting:
                for _ in progress(range(0, len(self.waiting), CHUNK), "Encoding photos"):
                    self._read_some()
            while self.waiting:
                self._read_some()

    def finish(self) -> tuple[Decisions, Guesses]:
        """Do all the work that is left, and return the decisions with the guesses that belong to them."""
        with self._busy:
            self.refresh()
            while self.is_behind(decisions := self.project.decisions()):
                self.work()
            return decisions, self.guesses

    def classifier(self) -> Predictor | None:
        """Return a classifier that has learned from every label, an audit's answers too."""
        with self._busy:
            decisions, guesses = self.finish()
            if guesses.labels == decisions.labels:
                return guesses.predictor
            return self._guesser.fit(self.album, decisions.labels, self._with_groups(decisions))

    # Quick answers

    def label(self, labels: Mapping[str, str | None], seen: int | None = None) -> Decisions:
        """Store labels by key. ``seen`` is the version of the decisions that the person was looking at."""
        files = self.album.files
        require(labels.keys() <= files.keys(), "One of those photos is not among the project's, or cannot be read.")
        places, names = {key: files[key] for key in labels}, {key: files[key].name for key in labels}
        note_fragile_keys(self.project, places)
        return self.project.record(lambda now: steps.labelling_by_hand(now, labels, names), seen, places)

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
        drawn = set(audit.standing(decisions))
        unchecked = [key for key in self.keys if key not in decisions.labels and key not in drawn]
        return self.map().to_ask(unchecked, decisions.labels, count) if unchecked else []

    @property
    def tone_mapping(self) -> ToneMapping:
        """How the photos' values become 8-bit pictures."""
        return self.encoder.encoder.spec.preprocessing.tone_mapping

    def lost(self, decisions: Decisions) -> int:
        """Return how many labelled photos are not found. That is known only once all are read."""
        return 0 if self.waiting else len(decisions.labels.keys() - self.album.rows.keys())

    # Audits

    def folder_hash(self) -> str:
        """Hash all that the guesses rest on beside the labels: the photos, and how they are encoded."""
        return digest(self.keys, self.setup.plain())

    def guesses_as_audited(self, decisions: Decisions) -> bool:
        """Return whether nothing but a label can have changed the guesses since the audit, as a name may if read."""
        is_renamed = decisions.audit.get("renamed") and self._guesser.named(decisions)
        return decisions.audit["folder"] == self.folder_hash() and not is_renamed

    def _guessed(self, guesses: Guesses) -> audit.Guessed:
        """Return the guess and its probability for each of the folder's photos that the classifier was not taught."""
        untaught = [key for key in self.keys if key not in guesses.labels and key in guesses.photos]
        return {key: (guesses.label(key) or "", guesses.photos[key].ranking[0][1]) for key in untaught}

    def unanswered(self, decisions: Decisions) -> list[str]:
        """Return the photos that the audit under way still needs a label for."""
        return [key for key in audit.standing(decisions) if key not in decisions.labels and key in self.album.rows]

    def draw(self, count: int, seen: int | None = None) -> Decisions:
        """Draw photos for an audit, once the guesses are up to date."""
        require(not self.waiting, "An audit draws from all the photos. Wait until they are encoded.")
        with self._busy:
            decisions, guesses = self.finish()
            require(not self.unanswered(decisions), "An audit is under way. Answer it first.")
            earlier = audit.standing(decisions)
            if earlier and not self.guesses_as_audited(decisions):
                earlier = []
                guesses = self._guesser.guesses(self.album, decisions.labels, self._with_groups(decisions))
            remedy = "Label photos of at least two classes."
            require(guesses.predictor is not None, f"There are no guesses to audit yet. {remedy}")
            new = audit.draw(decisions, self.keys, count, self.seed)
            kept = audit.record(decisions, earlier + new, self._guessed(guesses), self.folder_hash(), len(self.keys))
            step = Step(f"Draw {photos_in_words(len(new))} for an audit", {"audit": kept})
            return self.project.record(lambda _: step, decisions.version if seen is None else seen)
