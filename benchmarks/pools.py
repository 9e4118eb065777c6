"""What awkward unlabelled photos do to the accuracy: ``python -m benchmarks.pools FOLDER``.

FOLDER is as for ``benchmarks.domains``, and has a domain ``leaves``. Each figure is a mean over random draws of the
classes and their examples. The queries are the same whatever the pool holds.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import Tensor

from benchmarks.domains import EXAMPLES, class_files, support_of
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.join_names import PHOTO_ENCODER, PHOTO_FIT
from hypmetric.encoders.photos import PhotoEncoder
from hypmetric.encoders.request import encoder_request
from hypmetric.predictor.fitting import fit_predictor
from hypmetric.predictor.settings import SETTINGS, PoolSettings
from hypmetric.predictor.support import Support
from hypmetric.runtime import process

BURST, FROM_ELSEWHERE, QUERIES = 100, 336, 20


class Draw(NamedTuple):
    """Examples, queries with their classes' names, and some pools by their names."""

    support: Support
    encoder: Encoder | None
    queries: Tensor
    truth: list[Any]
    pools: dict[str, Tensor]

    def accuracy(self, pool: Tensor | None, settings: PoolSettings = SETTINGS.pool) -> float:
        """Return the accuracy of a classifier that has learned from this pool."""
        predictor = fit_predictor(self.support, self.encoder, unlabelled=pool, pool_settings=settings)
        answers = [predictor.classes[number] for number in predictor(self.queries)[0].argmax(1)]
        return 100 * fmean(answer == true for answer, true in zip(answers, self.truth, strict=True))


def digits(random: np.random.Generator, shots: int) -> Draw:
    """Four digits as plain pixels, and the other six out of distribution."""
    pixels, numbers = load_digits(return_X_y=True)
    order = random.permutation(len(numbers))
    features, labels = torch.tensor(pixels[order]).float(), torch.tensor(random.permutation(10)[numbers[order]])
    rows = torch.cat([(labels == label).nonzero()[:shots, 0] for label in range(4)])
    asked = (labels < 4).index_fill(0, rows, False)
    pools = {"200 queries": features[asked][:200], "300 other digits": features[labels >= 4][:300]}
    support = Support.of_features(features[rows], labels[rows].tolist())
    return Draw(support, None, features[asked], labels[asked].tolist(), pools)


@cache
def burst_of(path: Path, encoder: PhotoEncoder) -> Tensor:
    """Return the features of near copies of a photo, each with other margins cut off."""
    image, margins = Image.open(path).convert("RGB"), np.random.default_rng(0).integers(10, size=(BURST, 4)).tolist()
    copies = [image.crop((left, top, image.width - right, image.height - low)) for left, top, right, low in margins]
    return encoder(copies).features


def leaves(random: np.random.Generator, shots: int, encoder: PhotoEncoder, folder: Path) -> Draw:
    """Three classes of leaves. One is among the first three, so that few bursts have to be encoded."""
    classes, first = class_files(folder / "leaves"), int(random.integers(3))
    chosen = sorted([first, *random.choice([n for n in range(len(classes)) if n != first], 2, replace=False)])
    examples = [classes[number][at] for number in chosen for at in random.permutation(EXAMPLES)[:shots]]
    asked = [[path for path in classes[number] if path not in examples][-QUERIES:] for number in chosen]
    queries, truth = encoder([path for paths in asked for path in paths]).features, torch.arange(3 * QUERIES) // QUERIES
    names = [path.parent.name for paths in asked for path in paths]
    alike = encoder([path for n, paths in enumerate(classes) if n not in chosen for path in paths]).features
    elsewhere = sorted(set(folder.glob("*/*/*.jpg")) - set(folder.glob("leaves/*/*.jpg")))
    far = encoder([elsewhere[at] for at in random.permutation(len(elsewhere))[:FROM_ELSEWHERE]]).features
    pools = {
        "the queries": queries,
        "and a burst": torch.cat([queries, burst_of(classes[first][-1], encoder)]),
        "and other domains": torch.cat([queries, far]),
        "and other leaves": torch.cat([queries, alike]),
        "only other domains": far,
        "only other leaves": alike,
        "only one class": queries[truth == random.integers(3)],
        "20, 5 and 1 queries": queries[torch.arange(len(truth)) % QUERIES < QUERIES >> 2 * truth],
    }
    return Draw(support_of(encoder, examples), encoder.encoder, queries, names, pools)


def draws(encoder: PhotoEncoder, folder: Path, count: int) -> Iterator[tuple[str, Draw]]:
    """Yield so many draws of each task, with the task's name."""
    tasks: dict[str, Callable[[np.random.Generator], Draw]] = {
        "digits, 1 shot": lambda random: digits(random, 1),
        "digits, 5 shots": lambda random: digits(random, 5),
        "leaves, 1 shot": lambda random: leaves(random, 1, encoder, folder),
        "leaves, 4 shots": lambda random: leaves(random, 4, encoder, folder),
    }
    for task, draw in tasks.items():
        yield from ((task, draw(np.random.default_rng(seed))) for seed in range(count))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pools", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=30)
    options = parser.parse_args()
    process.prepare()
    encoder = PhotoEncoder(encoder_request(PHOTO_ENCODER, {"fit": PHOTO_FIT}).build())
    figures = defaultdict(list)
    for task, draw in draws(encoder, options.folder, options.draws):
        for name, pool in {"no pool": None, **draw.pools}.items():
            figures[task, name].append(draw.accuracy(pool))
    for (task, name), values in figures.items():
        print(f"{task:<17}{name:<22}{fmean(values):6.1f}   first ten draws {fmean(values[:10]):6.1f}")


if __name__ == "__main__":
    main()
