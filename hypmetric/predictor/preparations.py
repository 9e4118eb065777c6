"""The feature preparations that suit a few examples, in which every class weighs the same."""

from dataclasses import replace

from torch import Tensor

from hypmetric.heads.preparation import WHITENING_LIMIT, Blocks, Preparation
from hypmetric.predictor.settings import SETTINGS
from hypmetric.splits.feature_duplicates import live_width


def embedding_preparation(dim: int, blocks: Blocks, viewed: bool) -> Preparation:
    """Return the preparation that does best on an encoder's features, for when nothing can be tried."""
    usual = SETTINGS.preparation
    whiten = usual.viewed_whitening if viewed else usual.whitening
    if dim > WHITENING_LIMIT:
        whiten = 0.0
    return Preparation(normalize=True, centre=usual.centring, whiten=whiten, blocks=blocks, balanced=True)


def are_measurements(features: Tensor) -> bool:
    """Return whether features ``[N, n]`` are too narrow to be an embedding. Columns that never vary do not count."""
    return live_width(features) < SETTINGS.preparation.least_embedding


def few_example_preparations(features: Tensor, blocks: Blocks, viewed: bool = False) -> list[Preparation]:
    """Return the preparations to try on features ``[N, n]``. The first serves where no example can be held out."""
    usual = embedding_preparation(features.shape[1], blocks, viewed)
    if blocks:  # For joined features, a choice by so few examples does worse than none.
        return [usual]
    strengths = (usual.whiten, 0.0, 0.9) if usual.whiten else (0.0,)
    centred = [replace(usual, whiten=whiten) for whiten in strengths] + [replace(usual, power=0.75)]
    plain = [Preparation(normalize=True), Preparation()]
    if are_measurements(features):
        return [*reversed(plain), Preparation(centre=True, whiten=0.9, balanced=True), *centred]
    return [*centred, *plain]
