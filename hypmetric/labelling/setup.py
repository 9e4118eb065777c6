"""The settings that a project remembers, so that a start with no flags goes on exactly as before."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.join_names import PHOTO_ENCODER, PHOTO_FIT
from hypmetric.encoders.request import photo_encoder
from hypmetric.encoders.text import text_model_of
from hypmetric.errors import InputError, require
from hypmetric.files.project import Project
from hypmetric.runtime.console import log

NOTE = "setup"
OWN = "a network of your own"  # Its code cannot be stored.


class Setup(NamedTuple):
    """How a project's photos are encoded and grouped. ``None`` stands for what the project has, or else the default.

    Attributes:
        encoder: The encoder's name, or the user's own network.
        size: Its input size.
        fit: How a photo becomes square.
        seed: The seed of the folds and the audits.
        group_level: The level of the photos' folders that names their groups.
        described: The classes whose names are read, with their descriptions.
        precision: The encoder's arithmetic.
    """

    encoder: Any = None
    size: int | None = None
    fit: str | None = None
    seed: int | None = None
    group_level: int | None = None
    described: Mapping[str, str] = {}
    precision: str | None = None

    def plain(self) -> dict[str, Any]:
        """Return it as the project keeps it. A model's folder gets its absolute path."""
        name = self.encoder if isinstance(self.encoder, str | None) else OWN
        prefix, colon, place = (name or "").rpartition("local-dir:")
        if (colon or "/" in place) and Path(place).is_dir():
            name = f"{prefix}{colon}{Path(place).absolute()}"
        plain = self._asdict() | {"encoder": name, "described": dict(self.described)}
        if self.precision is None:
            del plain["precision"]  # An audit keeps a hash of these, and may be older than this setting.
        return plain


def resumed(project: Project, given: Setup) -> tuple[Setup, Encoder]:
    """Return the project's settings with those that are ``given`` over them, and their encoder."""
    note = project.note(NOTE)
    is_of_format_1 = note is None and bool(project.decisions().labels)  # It has no settings, and float32 features.
    stored = Setup(precision="float32") if is_of_format_1 else Setup(**(note or {}))
    is_another = given.encoder is not None and given.plain()["encoder"] != stored.encoder
    changes = {name: value for name, value in given._asdict().items() if value is not None}
    setup = stored._replace(size=None if is_another else stored.size)._replace(**changes)
    texts = {name: text or stored.described.get(name, "") for name, text in given.described.items()}
    setup = setup._replace(described={**stored.described, **texts})
    require(setup.encoder != OWN, f"This project was labelled with {OWN}. Pass it again, or name another encoder.")
    for_names = bool(given.described if is_another else setup.described)
    name = PHOTO_ENCODER if setup.encoder is None else setup.encoder
    encoder = photo_encoder(name, setup.size, setup.fit or PHOTO_FIT, setup.precision or "auto", for_names)
    if setup.described and not _reads_names(encoder):
        log.warning("%s has no text model, so the names of the classes are no longer read.", encoder.spec.name)
        setup = setup._replace(described={})
    return setup, encoder


def _reads_names(encoder: Encoder) -> bool:
    with suppress(InputError):
        return bool(text_model_of(encoder))
    return False
