"""Interpreting the ``encoder`` argument of the Python API, which may take several forms."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.encoder import Encoder, EncoderSpec
from hypmetric.encoders.join_names import ACCURATE, PHOTO_ENCODER
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.encoders.text import text_model_of
from hypmetric.errors import require, require_known
from hypmetric.runtime.own_code import OwnCode
from hypmetric.runtime.randomness import seeded

ENCODER_KEYS = tuple(field.name for field in fields(EncoderSettings))


class EncoderRequest(NamedTuple):
    """The settings of an encoder that is not built yet, and the user's own network if there is one."""

    settings: EncoderSettings
    own: OwnCode | None = None

    def build(self) -> Encoder:
        """Build the encoder. Random weights always come from seed 0, so that runs of any seed share cached features."""
        with seeded(0):
            return build_encoder(self.settings, own=self.own)


def encoder_request(given: Any, changes: dict[str, Any]) -> EncoderRequest:
    """Interpret an ``encoder`` argument.

    Args:
        given: ``None`` for the default, a name, ``EncoderSettings``, a config's ``encoder`` section, or the user's own
            network.
        changes: Fields of ``EncoderSettings`` that override those in ``given``.
    """
    if isinstance(given, Mapping):
        code = {key: value for key, value in given.items() if key in ("class_path", "init_args")}
        rest = {key: value for key, value in given.items() if key not in code}
        require_known(rest, ENCODER_KEYS)
        return encoder_request(OwnCode.of(code) if code else None, rest | changes)
    if isinstance(given, EncoderSettings):
        return EncoderRequest(replace(given, **changes))
    if isinstance(given, str):
        require("name" not in changes, "Name the encoder once, as `encoder`.")
        return EncoderRequest(EncoderSettings(given, **changes))
    return EncoderRequest(EncoderSettings(**changes), None if given is None else OwnCode.of(given))


def encoder_of_features(made_by: EncoderSpec | None) -> Encoder:
    """Return the encoder for data that is features already. It passes them on, and knows what they were ``made_by``."""
    return encoder_request("identity", {}).build() if made_by is None else Encoder(made_by)


def photo_encoder(given: Any, size: int | None, fit: str, precision: str, for_names: bool) -> Encoder:
    """Build the encoder for a user's photos. For class names, the default gives way to one that can read them."""
    name = ACCURATE if for_names and given == PHOTO_ENCODER else given
    encoder = encoder_request(name, {"size": size, "fit": fit, "precision": precision}).build()
    if for_names:
        text_model_of(encoder)  # If there is none, this says so before any photo is encoded.
    return encoder
