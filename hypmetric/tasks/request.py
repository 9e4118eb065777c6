"""What a task has been asked to build, from the keywords of its constructor."""

from dataclasses import asdict, fields, replace
from functools import cached_property
from typing import Any

from hypmetric.datamodules.corpus import Corpus
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.request import ENCODER_KEYS, encoder_of_features, encoder_request
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import require, require_known
from hypmetric.models.settings import ModelSettings, displaced_by
from hypmetric.runtime.idle import IdleSettings
from hypmetric.runtime.own_code import OwnCode
from hypmetric.selection.making import OWN_HEAD
from hypmetric.selection.own_controls import OwnControl, is_own, own_among

MODEL_KEYS = tuple(field.name for field in fields(ModelSettings))


def with_changes(base: ModelSettings, changes: dict[str, Any]) -> tuple[ModelSettings, dict[str, OwnCode]]:
    """Apply keywords of the ``model`` section. Also return the user's own heads that they name or hand over."""
    own: dict[str, OwnCode] = {}
    changes = displaced_by(changes) | changes
    if changes.get("controls"):
        own |= {control.code.class_path: control.code for control in own_among(changes["controls"]).values()}
        changes["controls"] = [OwnControl.of(one).as_entry() if is_own(one) else one for one in changes["controls"]]
    if "head" in changes and is_own(changes["head"]):
        code = own[OWN_HEAD] = OwnCode.of(changes["head"], changes.get("head_args"))
        changes |= {"head": code.class_path, "head_args": code.init_args}
    return replace(base, **changes), own


class TaskRequest:
    """A task's settings, its own heads, and its encoder, which is built when it is first needed.

    Attributes:
        optimization: Those of ``optimizer`` and ``lr_scheduler`` that the user has given.
    """

    def __init__(
        self, encoder: Any, defaults: ModelSettings, keywords: dict[str, Any], optimization: dict[str, Any]
    ) -> None:
        self.optimization = {name: maker for name, maker in optimization.items() if maker}
        require_known(keywords, (*MODEL_KEYS, *ENCODER_KEYS))
        self._asked = {
            key
            for key, value in keywords.items()
            if value != getattr(defaults if key in MODEL_KEYS else EncoderSettings, key)
        }
        self._names_a_name = isinstance(encoder, str) or "name" in keywords
        self.settings, self.own = with_changes(defaults, {k: v for k, v in keywords.items() if k in MODEL_KEYS})
        encoding = {key: value for key, value in keywords.items() if key not in MODEL_KEYS}
        self.names_encoder, self.names_fit = encoder is not None, encoding.get("fit") is not None
        if isinstance(encoder, Encoder):
            built = asdict(encoder.spec) | asdict(encoder.spec.preprocessing)
            other = [name for name, value in encoding.items() if value is not None and built.get(name, value) != value]
            require(not other, f"The encoder is built already, with another {', '.join(other)}. Drop that.")
            self.encoder, encoder = encoder, None
        self.encoder_request = encoder_request(
            encoder, encoding if encoder is not None or not self.names_encoder else {}
        )

    @property
    def has_default_encoder(self) -> bool:
        """Whether the user has left both the network and its weights to us."""
        wanted = self.encoder_request.settings
        is_usual = wanted.name == EncoderSettings.name and wanted.checkpoint is None and wanted.pretrained is not False
        return is_usual and not (self.names_encoder or self._names_a_name)

    def asked_among(self, idle: IdleSettings) -> IdleSettings:
        """Return those of these settings to which the keywords have given another value than the default."""
        asked = {f"{'model' if key in MODEL_KEYS else 'encoder'}.{key}" for key in self._asked}
        asked |= {"encoder.name"} if self._names_a_name else set()
        return {key: why for key, why in idle.items() if key in asked}

    @property
    def has_built_encoder(self) -> bool:
        """Whether anything has asked for the encoder yet, such as a subclass that unfreezes some of it."""
        return "encoder" in vars(self)

    def encoder_for(self, corpus: Corpus) -> Encoder:
        """Return the encoder for this data. Features need none, unless the user names one."""
        asks_for_none = not self.names_encoder or (corpus.found.encoder and self._names_a_name)  # That is `identity`.
        return encoder_of_features(corpus.found.encoder) if corpus.holds_features and asks_for_none else self.encoder

    @cached_property
    def encoder(self) -> Encoder:
        """Build the encoder, downloading its weights if need be. A task that is restored from a file never asks."""
        return self.encoder_request.build()
