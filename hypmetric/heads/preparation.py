"""Feature preparation. It often matters more than the head, so every head gets the same choice of it."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY, norm, without_autocast
from hypmetric.heads.fitted import Fitted
from hypmetric.heads.whitening import Spectrum, odds, standardised, whitened

WHITENING_LIMIT = 4096  # Wider features would need a matrix larger than the rest of the head.
CACHED_VALUES = 2**18  # A megabyte, which fits in a processor's cache.
STEPS = ("power", "normalize", "centre", "whiten", "scale")  # The fields of a `Preparation` that are settings too.

Blocks = tuple[tuple[int, float], ...]  # The width and the weight of each part of a joined encoder's features.


@dataclass(frozen=True)
class Preparation:
    """What is done to features before a head sees them. In order: power, normalise, centre, whiten, normalise, scale.

    Attributes:
        centre: The share of the training mean to subtract, which ``True`` makes all of it.
        whiten: The weight ``w`` of the within-class covariance in ``w·Σ + (1 - w)·mean(eig Σ)·I``, whose inverse
            root is applied.
        scale: The mean norm of the training features at the end.
        blocks: After centring, each of these is brought back to the norm that is its weight.
        balanced: Whether all classes weigh the same in the mean and the covariance, however many examples they have.
    """

    power: float = 1.0
    normalize: bool = False
    centre: float = False
    whiten: float = 0.0
    scale: float = 1.0
    blocks: Blocks = ()
    balanced: bool = False


Spectra = dict[Preparation, Spectrum]  # Those of one set of features, by the steps that come before the whitening.


class Unlabelled(NamedTuple):
    """Features with no labels, and how far a preparation is to follow them."""

    features: Tensor  # [U, n]
    centring: float  # The share of the way from the examples' centre to their mean.
    whitening: float  # The strength for their whole covariance.


def preparations_to_try(dim: int, blocks: Blocks, settings: Mapping[str, Any]) -> list[Preparation]:
    """Return the preparations to compare, the simplest first. A step that the ``settings`` give is the same in all."""
    strengths = (0.0, 0.2, 0.5, 0.9) if dim <= WHITENING_LIMIT else (0.0,)
    full = [Preparation(power, True, True, whiten) for whiten in strengths for power in (1.0, 0.75)]
    pinned = {step: settings[step] for step in STEPS if settings.get(step) is not None}
    every = (Preparation(), Preparation(normalize=True), *full)
    return list(dict.fromkeys(replace(one, blocks=blocks, **pinned) for one in every))


class FeaturePreparation(Fitted):
    """Applies a ``Preparation`` to features ``[..., n]``, each row alone. Until it is fitted it changes nothing."""

    mean: Tensor
    whitening: Tensor
    gain: Tensor

    def __init__(self) -> None:
        super().__init__("mean", "whitening", "gain")
        self.steps: Preparation | None = None

    def get_extra_state(self) -> dict[str, Any] | None:
        return None if self.steps is None else asdict(self.steps)

    def set_extra_state(self, state: dict[str, Any] | None) -> None:
        self.steps = None if state is None else Preparation(**state)

    @torch.no_grad()
    def fit(
        self,
        steps: Preparation,
        features: Tensor,
        labels: Tensor,
        pool: Unlabelled | None = None,
        spectra: Spectra | None = None,
    ) -> Self:
        """Take the statistics from training features ``[N, n]`` with class numbers ``[N]``, and from a pool.

        ``spectra`` keeps the costly part for the next fit to the same features.
        """
        self.steps, spectra = steps, {} if spectra is None else spectra
        _, index, counts = labels.unique(return_inverse=True, return_counts=True)
        weights = 1 / counts[index].to(features) if steps.balanced else torch.ones_like(features[:, 0])
        x = in_parts(lambda part: _reshape_values(part, steps), features) if steps.centre or steps.whiten else features
        others = x if pool is None else _reshape_values(pool.features, steps)
        if steps.centre:
            self.mean = steps.centre * ((weights / weights.sum()) @ x)
            if pool is not None:
                self.mean = self.mean.lerp(others.mean(0), pool.centring)

        def within_classes() -> Tensor:
            centred = in_parts(lambda part: self._centred(part, steps), x)
            means = x.new_zeros(len(counts), x.shape[1]).index_add_(0, index, centred) / counts[:, None]
            return standardised((centred - means[index]) * weights[:, None].sqrt())

        # Where few classes show any spread, shrinking it would serve those classes at the others' expense.
        weight = odds(steps.whiten * (float((counts > 1).float().mean()) ** 3 if steps.balanced else 1))
        if steps.whiten and pool is None:
            key = replace(steps, whiten=0)
            if key not in spectra:
                spectra[key] = Spectrum(within_classes())
            self.whitening = spectra[key].whitening(weight)
        elif steps.whiten and pool is not None:
            others = self._centred(others, steps)
            spread = standardised(others - others.mean(0))
            both = torch.cat([within_classes() * weight**0.5, spread * odds(pool.whitening) ** 0.5])
            self.whitening = Spectrum(both).whitening(1)
        self.gain = x.new_ones(())
        self.gain = steps.scale / (self.gain if steps.normalize else norm(self(features)).mean())
        return self

    def _centred(self, x: Tensor, steps: Preparation) -> Tensor:
        return with_block_norms(x - self.mean, steps.blocks) if steps.centre else x

    def forward(self, x: Tensor) -> Tensor:
        if self.steps is None:
            return x
        with without_autocast(x.device):
            x = self._centred(_reshape_values(x.to(self.gain.dtype), self.steps), self.steps)
            if self.steps.whiten:
                x = whitened(x, self.whitening)
            return x * (self.gain / norm(x) if self.steps.normalize else self.gain)


def with_block_norms(x: Tensor, blocks: Blocks) -> Tensor:
    """Bring each of the ``blocks`` of features ``[..., n]`` to the norm that is its weight."""
    if not blocks:
        return x
    widths, weights = zip(*blocks, strict=True)
    parts = zip(x.split(list(widths), -1), weights, strict=True)
    return torch.cat([part * (weight / norm(part)) for part, weight in parts], -1)


def in_parts(change: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Apply a change that treats each of the rows ``[N, n]`` alone, to so few at a time that they stay in cache."""
    parts = rows.split(max(1, CACHED_VALUES // rows.shape[1]))
    return change(rows) if len(parts) == 1 or not rows.is_cpu else torch.cat([change(part) for part in parts])


def _reshape_values(x: Tensor, steps: Preparation) -> Tensor:
    if steps.power != 1:
        # Signed, for encoders whose features can be negative. The floor keeps the gradient at 0 finite.
        x = x.sign() * x.abs().clamp_min(TINY**2).pow(steps.power)
    return x / norm(x) if steps.normalize else x
