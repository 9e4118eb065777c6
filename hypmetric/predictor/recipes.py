"""The feature preparations that suit a few examples, in which every class weighs the same."""

from dataclasses import replace

from hypmetric.heads.preparation import WHITENING_LIMIT, Blocks, Recipe

LEAST_EMBEDDING = 64  # Narrower features are measurements, whose size matters as much as their direction.
CENTRING = 0.8  # The mean of a few examples is partly those very examples, so not all of it is taken away.
WHITENING = 0.3


def embedding_recipe(dim: int, blocks: Blocks) -> Recipe:
    """What does best on an encoder's features, where nothing can be tried."""
    whiten = WHITENING if dim <= WHITENING_LIMIT else 0.0
    return Recipe(normalize=True, centre=CENTRING, whiten=whiten, blocks=blocks, balanced=True)


def few_example_recipes(dim: int, blocks: Blocks) -> list[Recipe]:
    """The recipes to try. The first serves where no example can be held out."""
    usual = embedding_recipe(dim, blocks)
    if blocks:  # For joined features, a choice by so few examples does worse than none.
        return [usual]
    strengths = (usual.whiten, 0.0, 0.9) if usual.whiten else (0.0,)
    centred = [replace(usual, whiten=whiten) for whiten in strengths] + [replace(usual, power=0.75)]
    plain = [Recipe(normalize=True), Recipe()]
    if dim < LEAST_EMBEDDING:
        return [*plain, Recipe(centre=True, whiten=0.9, balanced=True), *centred]
    return [*centred, *plain]
