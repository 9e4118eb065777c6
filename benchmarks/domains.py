"""Accuracy on users' photos: ``python -m benchmarks.domains FOLDER [--encoder NAME] [--fit FIT] [--only plain|sure]``.

FOLDER holds one sub-folder for each domain, with class folders of 24 JPEG files each. In every class the first 12 are
examples and the others are queries. At 1 and 4 shots there are three draws, which start at the files 0, 4 and 8.
With the encoder ``accurate``, the folders' names are read too.
"""

import argparse
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean

import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import Tensor

from hypmetric.encoders.join_names import PHOTO_ENCODER, PHOTO_FIT
from hypmetric.encoders.photos import PhotoEncoder
from hypmetric.encoders.request import encoder_request
from hypmetric.predictor.fitting import fit_predictor
from hypmetric.predictor.predictor import Predictor
from hypmetric.predictor.support import Support
from hypmetric.runtime import process

Figure = tuple[str, float | Tensor]  # A name, and a share from 0 to 1 or one for each photo.

EXAMPLES, SHOTS = 12, (1, 4, 12)
RIVALS = {
    "logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "SVC": make_pipeline(StandardScaler(), SVC(gamma="auto")),
    "random forest": RandomForestClassifier(class_weight="balanced", random_state=0),
}


def support_of(encoder: PhotoEncoder, paths: list[Path]) -> Support:
    """Return photos as examples of the classes that their folders name."""
    encoded, labels = encoder(paths), [path.parent.name for path in paths]
    support = Support.of_photos(paths, encoded, labels, [""] * len(paths), {}, shot_of=lambda path: None)
    return support.with_views(encoder, paths).with_names(encoder.encoder, {})


def class_files(domain: Path) -> list[list[Path]]:
    """Return the photos of each class of a domain."""
    return [sorted(folder.glob("*.jpg")) for folder in sorted(domain.iterdir()) if folder.is_dir()]


class Draw:
    """One support set of a domain, and the domain's queries."""

    def __init__(self, encoder: PhotoEncoder, classes: list[list[Path]], start: int, shots: int) -> None:
        self.encoder, self.examples = encoder, [files[start : start + shots] for files in classes]
        self.names = [files[0].parent.name for files in classes]
        self.queries = encoder([path for files in classes for path in files[EXAMPLES:]]).features
        self.truth = torch.arange(len(classes)).repeat_interleave(len(self.queries) // len(classes))
        # Whether each query is among the first 12, 6, 3, 1 and 0 of its class, in turn.
        self.skewed = torch.arange(len(self.truth)) % EXAMPLES < EXAMPLES >> self.truth % 5

    def support(self, classes: Iterable[int]) -> Support:
        """Return the examples of these classes, as ``classify`` reads them."""
        return support_of(self.encoder, [path for number in classes for path in self.examples[number]])

    def fit(self, support: Support, pool: Tensor | None = None) -> Predictor:
        """Fit the default classifier."""
        return fit_predictor(support, self.encoder.encoder, unlabelled=pool)

    def accuracy(self, predictor: Predictor, asked: Tensor) -> float:
        """Return the accuracy on the queries that the mask ``asked`` selects."""
        numbers = torch.tensor([self.names.index(name) for name in predictor.classes])
        answers = numbers[predictor(self.queries[asked])[0].argmax(1)]
        return float((answers == self.truth[asked]).float().mean())

    def sureness(self, predictor: Predictor, strangers: Tensor) -> Iterator[Figure]:
        """Yield how far the probabilities and the review flag can be believed."""
        probabilities, hard = predictor(self.queries)
        best = probabilities.max(1)
        hits = best.indices == self.truth
        yield "accuracy", hits
        yield "mean probability", best.values
        yield "given 0.9 or more", best.values >= 0.9
        yield "of those, right", hits[best.values >= 0.9]
        yield "flagged", hard
        yield "errors flagged", hard[~hits]
        yield "strangers' probability", predictor(strangers)[0].amax(1)

    def measure(self, only: str | None, strangers: Tensor) -> Iterator[Figure]:
        """Yield the figures. ``strangers`` are the features of photos from other domains."""
        numbers, everything = range(len(self.examples)), self.truth >= 0
        support = self.support(numbers)
        plain = self.fit(support)
        yield from self.sureness(plain, strangers)
        if support.names:
            yield "without the names", self.accuracy(self.fit(support._replace(names={})), everything)
            alone = Support.empty(self.encoder.encoder)._replace(names=support.names)
            yield from ((f"names alone: {name}", value) for name, value in self.sureness(self.fit(alone), strangers))
        if only == "plain":
            return
        pooled = self.fit(support, self.queries)
        yield from ((f"unlabelled: {name}", value) for name, value in self.sureness(pooled, strangers))
        if only == "sure":
            return
        if plain.calibration.accuracy is not None:
            yield "agreement among examples", plain.calibration.accuracy
        for name, rival in RIVALS.items():
            yield (name, rival.fit(support.features, support.numbers()).score(self.queries, self.truth))

        skewed = self.skewed
        yield "skewed queries", self.accuracy(plain, skewed)
        yield "skewed, with unlabelled", self.accuracy(self.fit(support, self.queries[skewed]), skewed)

        most, known = self.support([number for number in numbers if number % 3 != 2]), self.truth % 3 != 2
        yield "a third strangers", self.accuracy(self.fit(most), known)
        yield "strangers, with unlabelled", self.accuracy(self.fit(most, self.queries), known)

        half, others = self.fit(self.support(numbers[::2])), self.truth % 2 == 1
        yield "other classes' probability", half(self.queries[others])[0].amax(1)
        novelty = half.novelties(self.queries)
        yield "unknowns: AUROC", roc_auc_score(others, novelty)
        if half.calibration.held_out:
            rejected = (novelty > half.unknown_above()).float()
            yield "known photos rejected", float(rejected[~others].mean())
            yield "unknown photos rejected", float(rejected[others].mean())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.domains", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--encoder", default=PHOTO_ENCODER)
    parser.add_argument("--fit", default=PHOTO_FIT)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--only", choices=["plain", "sure"], help="stop before, or after, the first unlabelled photos")
    options = parser.parse_args()
    process.prepare()
    warnings.filterwarnings("ignore", "The number of unique classes")  # scikit-learn's doubt at one shot.
    encoder = PhotoEncoder(
        encoder_request(options.encoder, {"fit": options.fit, "precision": options.precision}).build()
    )
    domains = sorted(path for path in options.folder.iterdir() if path.is_dir())
    files = {domain: class_files(domain) for domain in domains}
    samples = {domain: [path for paths in files[domain] for path in paths[-3:]] for domain in domains}
    print(f"{'':<46}{'mean':>7}", *(f"{domain.name:>9}" for domain in domains))
    for shots in SHOTS:
        figures: dict[str, dict[Path, list[float]]] = defaultdict(lambda: defaultdict(list))
        for domain in domains:
            strangers = encoder([path for other in domains if other != domain for path in samples[other]]).features
            for start in range(0, EXAMPLES - shots + 1, 4):
                for name, value in Draw(encoder, files[domain], start, shots).measure(options.only, strangers):
                    figures[name][domain] += (100 * torch.as_tensor(value).float()).flatten().tolist()
        for name, values in figures.items():
            means = [fmean(some) if some else math.nan for some in values.values()]
            overall = float(torch.tensor(means).nanmean())
            print(f"{shots:2} shots, {name:<36}{overall:7.1f}", *(f"{mean:9.1f}" for mean in means), flush=True)


if __name__ == "__main__":
    main()
