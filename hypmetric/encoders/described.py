"""An encoder of which only the description is at hand, as in a file of ``hypmetric encode``.

It has the real one's fingerprint, blocks and training classes, so a run on its features has the same results and the
same warnings as a run on the images.
"""

from dataclasses import replace

from hypmetric.encoders.encoder import DESCRIBED, Encoder, EncoderSpec
from hypmetric.encoders.fingerprint import fingerprint_of, network_identity


def description_of(encoder: Encoder, precision: str) -> EncoderSpec:
    """Return the description of an encoder that has made features in this arithmetic."""
    facts = {"network": network_identity(encoder), "dim": encoder.dim, "blocks": encoder.blocks, "precision": precision}
    return replace(encoder.spec, library=DESCRIBED, options=facts)


def why_not_its_features(encoder: Encoder, made_by: EncoderSpec | None) -> str | None:
    """Say why a head on this encoder cannot take features that were ``made_by`` another, or return ``None``.

    Nothing is known of features with no description, nor of what a head on ``identity`` was given.
    """
    if made_by is None or encoder.spec.name == "identity":
        return None
    ours, theirs = (fingerprint_of(one, precision="float32") for one in (encoder, Encoder(made_by)))
    if ours == theirs:
        return None
    other = made_by.name if made_by.name != encoder.spec.name else "one with other weights or preprocessing"
    return f"it takes the features of {encoder.spec.name}, and these are those of {other}"
