"""The hash of everything that decides an encoder's features. Caches and runs are keyed by it."""

import torch

from hypmetric.encoders.encoder import DESCRIBED, Encoder
from hypmetric.encoders.networks.published import TransformersNetwork, canonical_keys
from hypmetric.errors import require
from hypmetric.files.storage import digest
from hypmetric.formats.hashes import weights_digest

CACHE_VERSION = 1  # Raise it when decoding, resizing or the format of cached features changes.


@torch.no_grad()
def require_steady(encoder: Encoder) -> None:
    """Refuse a network that is random even in evaluation mode, since the cache would keep one arbitrary draw."""
    dim = encoder.dim  # Asking for this first gives a clear message if the input size is wrong.
    first, second = (encoder(encoder.probe()).view(dim).cpu() for _ in range(2))
    steady = torch.allclose(first, second, rtol=1e-2, atol=1e-3 * float(first.abs().mean()), equal_nan=True)
    remedy = "Switch off its masking, dropout or noise, or choose another encoder."
    require(steady, f"{encoder.spec.name} gives two different answers for one image. {remedy}")


def _sample_of_output(encoder: Encoder) -> list[str]:
    """Return a few mixes of the features of one fixed image. They have three digits, so that all devices agree."""
    require_steady(encoder)
    mixes = torch.randn(8, encoder.dim, generator=torch.Generator().manual_seed(0))
    features = encoder(encoder.probe())[0].cpu()
    return [f"{value:.2e}" for value in (mixes @ features).tolist()]


@torch.no_grad()
def network_identity(encoder: Encoder, weights: str | None = None) -> list[str]:
    """Return a hash of the weights, unless that is given, followed by all else in the network that decides features."""
    spec, extras = encoder.spec, []
    if spec.library == DESCRIBED:
        return list(spec.options["network"])
    transformers = [part for part in encoder.modules() if isinstance(part, TransformersNetwork)]
    if any(getattr(part, "averages", False) for part in encoder.modules()):
        extras.append("mean of the patches")
    extras += [repr((part.summary, part.leading)) for part in transformers if part.summary or part.leading is not None]
    if spec.library == "joined":
        extras += [repr((part["weights"], part["spec"]["preprocessing"]["size"])) for part in spec.options["parts"]]
    if spec.library == "own":  # The user's code decides the features too.
        extras += _sample_of_output(encoder)
    if weights is None:
        state = canonical_keys(encoder, encoder.state_dict())
        # Whether a transformer's tables of indices are among its weights depends on the version.
        weights = weights_digest(v for v in state.values() if not transformers or v.is_floating_point())
    return [weights, *extras]


def fingerprint_of(
    encoder: Encoder, tone_mapped: bool = False, weights: str | None = None, precision: str | None = None
) -> str:
    """Return the hash.

    Args:
        encoder: The encoder.
        tone_mapped: Whether to include the rule that decodes unusual images, such as 16-bit ones. Ordinary images do
            not depend on it.
        weights: A hash of the weights to use in the place of today's, as an older file has it.
        precision: The arithmetic to hash in the place of the encoder's, which may be ``auto``.
    """
    spec, reading = encoder.spec, []
    if spec.mirror:
        reading.append("mirror")
    if tone_mapped and spec.preprocessing.tones > 1:
        reading.append(f"tones {spec.preprocessing.tones}")
    weights, *extras = network_identity(encoder, weights)
    return digest(spec.name, spec.preprocessing.identity(), precision or spec.precision, weights, *reading, *extras)


def cache_key(encoder: Encoder, device: torch.device) -> str:
    """Hash what decides the features of any image. A run is the same run on every device, but its features are not."""
    return digest(CACHE_VERSION, fingerprint_of(encoder, tone_mapped=True, precision=encoder.precision_on(device)))
