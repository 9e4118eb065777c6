"""Feature preparation. It often matters more than the head, so every head gets the same choice of it."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY, norm, without_autocast
from hypmetric.geometry.products import inner_products
from hypmetric.heads.fitted import Fitted

WHITENING_LIMIT = 4096  # Wider features would need a matrix larger than the rest of the head.


@dataclass(frozen=True)
class Recipe:
    """The steps, in order: power, normalise, centre, whiten, normalise, scale.

    ``whiten`` is the weight ``w`` of the within-class covariance in ``w·Σ + (1 - w)·mean(eig Σ)·I``, whose
    inverse root is applied. ``scale`` is the mean norm of the training features at the end.
    """

    power: float = 1.0
    normalize: bool = False
    centre: bool = False
    whiten: float = 0.0
    scale: float = 1.0


def recipes(dim: int, **fixed: Any) -> list[Recipe]:
    """The recipes to try on validation data, simplest first. Keywords that are not ``None`` pin a step."""
    strengths = (0.0, 0.2, 0.5, 0.9) if dim <= WHITENING_LIMIT else (0.0,)
    full = [Recipe(power, True, True, whiten) for whiten in strengths for power in (1.0, 0.75)]
    pinned = {name: value for name, value in fixed.items() if value is not None}
    return list(dict.fromkeys(Recipe(**asdict(r) | pinned) for r in (Recipe(), Recipe(normalize=True), *full)))


class FeaturePreparation(Fitted):
    """``[..., n]`` → ``[..., n]``, one row at a time. Until it is fitted it changes nothing."""

    mean: Tensor
    whitening: Tensor
    gain: Tensor

    def __init__(self) -> None:
        super().__init__("mean", "whitening", "gain")
        self.recipe: Recipe | None = None

    def get_extra_state(self) -> dict[str, Any] | None:
        return None if self.recipe is None else asdict(self.recipe)

    def set_extra_state(self, state: dict[str, Any] | None) -> None:
        self.recipe = None if state is None else Recipe(**state)

    @torch.no_grad()
    def fit(self, recipe: Recipe, features: Tensor, labels: Tensor) -> Self:
        """Take the statistics from training features ``[N, n]`` with class numbers ``[N]``."""
        self.recipe = recipe
        x = _reshape_values(features, recipe)
        if recipe.centre:
            self.mean = x.mean(0)
        if recipe.whiten:
            self.whitening = _whitening(x, labels, recipe.whiten)
        self.gain = x.new_ones(())
        self.gain = recipe.scale / (self.gain if recipe.normalize else norm(self(features)).mean())
        return self

    def forward(self, x: Tensor) -> Tensor:
        if self.recipe is None:
            return x
        with without_autocast(x.device):
            x = _reshape_values(x.to(self.gain.dtype), self.recipe)
            if self.recipe.centre:
                x = x - self.mean
            if self.recipe.whiten:
                x = inner_products(x, self.whitening)
            return x * (self.gain / norm(x) if self.recipe.normalize else self.gain)


def _reshape_values(x: Tensor, recipe: Recipe) -> Tensor:
    if recipe.power != 1:
        x = x.sign() * x.abs().pow(recipe.power)  # Signed, for encoders whose features can be negative.
    return x / norm(x) if recipe.normalize else x


def _whitening(x: Tensor, labels: Tensor, weight: float) -> Tensor:
    """The symmetric matrix ``[n, n]`` that evens out the spread within classes."""
    _, index, counts = labels.unique(return_inverse=True, return_counts=True)
    means = x.new_zeros(len(counts), x.shape[1]).index_add_(0, index, x) / counts[:, None]
    spread = x - means[index]
    if len(x) < x.shape[1]:  # Few examples span few directions, and only those need to be found.
        vectors, values, _ = torch.linalg.svd(spread.mT.cpu().double(), full_matrices=False)
        values = values.square()
    else:
        values, vectors = torch.linalg.eigh((spread.mT @ spread).cpu().double())
    # Rounding leaves some values below 0, and one image a class leaves them all at 0.
    relative = values.clamp_min(0) / (values.sum() / x.shape[1]).clamp_min(TINY)
    elsewhere = (1 - weight) ** -0.5  # The factor in directions with no spread.
    matrix: Tensor = vectors * ((weight * relative + 1 - weight).rsqrt() - elsewhere) @ vectors.mT
    matrix.diagonal().add_(elsewhere)
    return matrix.to(x)
