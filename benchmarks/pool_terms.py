"""What each term of the pool's method earns: ``python -m benchmarks.pool_terms FOLDER [TERM...]``.

Each term is switched off in turn. It is measured on the cases of ``benchmarks.pools``, and on the domains in FOLDER
with even, skewed and partly unknown pools. A term that earns under 0.3 points in every case is not worth its code.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks import domains, pools
from hypmetric.encoders.join_names import PHOTO_ENCODER, PHOTO_FIT
from hypmetric.encoders.photos import PhotoEncoder
from hypmetric.encoders.request import encoder_request
from hypmetric.predictor.settings import SETTINGS, PoolSettings
from hypmetric.runtime import process

ALWAYS, NEVER = ((0, 1), (1, 1)), ((0, 1), (0, 0))  # Ramps that give one value throughout.
SWITCHED_OFF: dict[str, Any] = {
    "merges_duplicates": False,
    "graph.least_chance": 0,
    "clustering.step": 1,
    "clustering.confidence_power": 0,
    "clustering.reach_power": 0,
    "clustering.example_weight": 1,
    "clustering.least_evenness": 1,
    "clustering.moving_weight": 1,
    "clustering.leaves_one_out": False,
    "trust.by_belonging": ALWAYS,
    "trust.by_cohesion": ALWAYS,
    "trust.chance_cohesion": 0,
    "trust.photos_per_example": 0,
    "following.centring": NEVER,
    "following.whitening": 0,
    "following.whitening_power": 1,
    "following.full_pool": 1,
    "following.many_classes": 1,
}


def without(term: str) -> PoolSettings:
    """Return the settings with one term switched off."""
    section, _, name = term.rpartition(".")
    change = {name: SWITCHED_OFF[term]}
    return replace(
        SETTINGS.pool, **{section: replace(getattr(SETTINGS.pool, section), **change)} if section else change
    )


def domain_draws(encoder: PhotoEncoder, folder: Path) -> Iterator[tuple[str, pools.Draw]]:
    """Yield the draws of ``benchmarks.domains``, each under its three kinds of pool."""
    for files in (domains.class_files(path) for path in sorted(folder.iterdir()) if path.is_dir()):
        for shots in domains.SHOTS:
            for start in range(0, domains.EXAMPLES - shots + 1, 4):
                draw, every = domains.Draw(encoder, files, start, shots), range(len(files))
                whole, known = torch.ones_like(draw.skewed), [number for number in every if number % 3 != 2]
                kinds = {
                    "even": (every, whole, whole),
                    "skewed": (every, draw.skewed, draw.skewed),
                    "a third unknown": (known, draw.truth % 3 != 2, whole),
                }
                for name, (classes, asked, pooled) in kinds.items():
                    truth, pool = [draw.names[number] for number in draw.truth[asked]], {name: draw.queries[pooled]}
                    case = pools.Draw(draw.support(classes), encoder.encoder, draw.queries[asked], truth, pool)
                    yield f"domains, {shots} shots", case


def accuracies(draws: list[tuple[str, pools.Draw]], settings: PoolSettings) -> dict[str, float]:
    """Return the mean accuracy of each case."""
    figures = defaultdict(list)
    for task, draw in draws:
        for name, pool in draw.pools.items():
            figures[f"{task}, {name}"].append(draw.accuracy(pool, settings))
    return {case: fmean(values) for case, values in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pool_terms", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("terms", nargs="*", help=f"by default all of {', '.join(SWITCHED_OFF)}")
    options = parser.parse_args()
    process.prepare()
    encoder = PhotoEncoder(encoder_request(PHOTO_ENCODER, {"fit": PHOTO_FIT}).build())
    draws = [*pools.draws(encoder, options.folder, 30), *domain_draws(encoder, options.folder)]
    usual = accuracies(draws, SETTINGS.pool)
    for term in options.terms or SWITCHED_OFF:
        earned = {case: usual[case] - accuracy for case, accuracy in accuracies(draws, without(term)).items()}
        most, least = (pick(earned, key=earned.__getitem__) for pick in (max, min))
        print(f"{term:<30}at most {earned[most]:+.2f} ({most}), at least {earned[least]:+.2f} ({least})", flush=True)


if __name__ == "__main__":
    main()
