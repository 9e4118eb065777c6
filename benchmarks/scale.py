"""Time and peak memory as the work grows. Each case runs in a fresh process, on the CPU."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict

import numpy as np
import torch
from lightning import Trainer

from benchmarks import reading
from benchmarks.estimator import features
from benchmarks.head import HARD_SHARE, N, head_around, make_distance, points
from benchmarks.timing import empty_cache
from hypmetric import FewShotClassifier
from hypmetric.datamodules.corpus import Collection, Corpus, Found
from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.sources import Pixels
from hypmetric.datamodules.splitting import Splits
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.feature_cache import Extraction
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.heads.mining import ambiguity
from hypmetric.models.model import Model
from hypmetric.models.settings import ModelSettings
from hypmetric.predictor.predictor import Predictor
from hypmetric.runtime import process
from hypmetric.selection.calibration import Calibration
from hypmetric.tasks.episodic import EpisodicTask

TIERED = {"train": (448_695, 351), "val": (124_261, 97), "test": (206_209, 160)}


def fitting(examples: int, dim: int, classes: int) -> float:
    """Return the seconds of ``FewShotClassifier.fit``, once all that it needs is imported."""
    FewShotClassifier(train_generator=True).fit(*features(40, 64, 2))
    data, started = features(examples, dim, classes), time.perf_counter()
    FewShotClassifier().fit(*data)
    return time.perf_counter() - started


def many_classes(classes: int, queries: int, shortlist: int | None) -> float:
    """Return the seconds needed to find each query's best class, with 21% of them hard."""
    head, x = head_around(make_distance(), shortlist), points(queries)
    head.classes = points(classes)
    head.miner.calibrate(ambiguity(head.distance.fixed(x[:1000], head.classes)), HARD_SHARE)
    predictor = Predictor(Model(None, head, ModelSettings(), N, list(range(classes)), Calibration("")))
    started = time.perf_counter()
    predictor.answers(x, 1)
    return time.perf_counter() - started


def large_cache(divisor: int, episodes: int) -> float:
    """Time checking a feature cache, tuning, 50 training steps and a test, at tiered-ImageNet's size / divisor."""
    labels, rows, first = np.empty(0, np.int64), {}, 0
    for split, (images, classes) in TIERED.items():
        rows[split] = len(labels) + np.arange(images // divisor)
        labels, first = np.append(labels, first + np.arange(images // divisor) % classes), first + classes
    # One pixel stands in for each image, since all their features are in the cache already.
    collection = Collection(Pixels(np.zeros((len(labels), 1, 1), np.uint8), "generated"), list(map(str, labels)))
    corpus = Corpus(Found("generated", [collection]), list(map(str, range(first))))
    encoder, centres = build_encoder(EncoderSettings("resnet12", pretrained=False)), torch.randn(first, N)
    cached = Extraction(corpus, encoder, torch.device("cpu"), 0).features
    for some in np.array_split(np.arange(len(labels)), len(labels) // 8192 + 1):
        means = 0.3 * centres[labels[some]]
        cached.add(some, means + torch.randn_like(means))
    started = time.perf_counter()
    settings = DataSettings(shots=5, val_episodes=200, test_episodes=episodes)
    model = ModelSettings(hard_share=HARD_SHARE, power=1, whiten=0.2, controls=["cosine"])
    data, task = EpisodicData(settings=settings, splits=Splits(corpus, rows)), EpisodicTask(encoder, **asdict(model))
    trainer = Trainer(accelerator="cpu", max_epochs=1, barebones=True)
    trainer.fit(task, datamodule=data)
    trainer.test(task, datamodule=data, verbose=False)
    return time.perf_counter() - started


def _isolated(case: Callable[..., float], *arguments: int | None) -> tuple[float, float]:
    process.keep_freed_memory()
    process.quiet_lightning()
    with empty_cache():
        seconds = case(*arguments)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure() -> Iterator[str]:
    """Report each case's seconds, and the whole process's peak resident memory."""
    yield from reading.measure()
    cases: list[tuple[str, Callable[..., float], tuple[int | None, ...]]] = [
        ("1,000 classes × 10,000 queries", many_classes, (1000, 10_000, None)),
        ("10,000 classes × 10,000 queries", many_classes, (10_000, 10_000, None)),
        ("10,000 classes × 100,000 queries", many_classes, (10_000, 100_000, None)),
        ("10,000 classes × 100,000 queries, shortlist of 10", many_classes, (10_000, 100_000, 10)),
        ("77,915 cached images, 1,000 test episodes", large_cache, (10, 1000)),
        ("779,165 cached images, 1,000 test episodes", large_cache, (1, 1000)),
        ("779,165 cached images, 10,000 test episodes", large_cache, (1, 10_000)),
    ]
    shapes = [(500, 512, 10), (5000, 512, 10), (50_000, 512, 10), (500, 5120, 10), (5000, 512, 100), (5000, 512, 1000)]
    cases = [("fit, {:,} × {:,} of {:,} classes".format(*shape), fitting, shape) for shape in shapes] + cases
    for name, case, arguments in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, gigabytes = pool.submit(_isolated, case, *arguments).result()
        yield f"{name:<52}{seconds:8.1f} s{gigabytes:7.2f} GB"
