"""Episodes from cached features, feature extraction and start-up."""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Sampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.head import HARD_SHARE, N, head_around, make_distance
from benchmarks.timing import Line, Work, compare, milliseconds
from hypmetric.baselines.nearest_prototype import HyperbolicHead
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.episodic import load_episodes
from hypmetric.datamodules.settings import DataSettings
from hypmetric.encoders.build import build_encoder, join
from hypmetric.encoders.encoder import Encoder, EncoderSpec
from hypmetric.encoders.encoding import Extractor
from hypmetric.encoders.feature_cache import CachedFeatures
from hypmetric.encoders.join_names import PHOTO_ENCODER
from hypmetric.encoders.networks.published import TransformersNetwork
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.files.shards import as_keys, key_of
from hypmetric.heads.base import Head
from hypmetric.heads.mining import ambiguity
from hypmetric.heads.preparation import Preparation
from hypmetric.images.preprocessing import Preprocessing
from hypmetric.models.settings import TASK_DEFAULTS, ModelSettings
from hypmetric.splits.episodes import EpisodeSampler

EPISODES, IMAGES = 10_000, 384
NETWORKS = {"resnet18": 112, "convnext_tiny": 96, "vit_small_patch16_224": 128}


def _easyfsl_seconds(features: torch.Tensor, labels: list[int], device: torch.device) -> float:
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate

    Sampler.__init__ = lambda *_, **__: None  # type: ignore[method-assign]  # It passes an argument that PyTorch dropped.
    random.seed(0)
    dataset = FeaturesDataset(labels, features, [str(label) for label in sorted(set(labels))])
    sampler = TaskSampler(dataset, n_way=5, n_shot=5, n_query=15, n_tasks=EPISODES)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
    started = time.perf_counter()
    evaluate(PrototypicalNetworks().to(device), loader, device=str(device), use_tqdm=False)
    return time.perf_counter() - started


@contextmanager
def _episodes(device: torch.device) -> Iterator[tuple[Tensor, Tensor, Callable[[Head], Work]]]:
    """Yield features and labels of the size of mini-ImageNet's test split, and a function from a head to its work."""
    labels = torch.arange(12_000) // 600
    features = torch.randn(12_000, N) + 0.3 * torch.randn(20, N)[labels]
    sampler = EpisodeSampler(labels.numpy(), 5, 5, 15, split="test")
    with tempfile.TemporaryDirectory() as folder:
        cached = CachedFeatures(Path(folder), as_keys(key_of(b"%d" % row) for row in range(12_000)), N)
        cached.add(np.arange(12_000), features)

        def score(head: Head, count: int) -> Any:
            """Draw, load, prepare and score the episodes."""
            batch = load_episodes(cached, np.arange(12_000), sampler, None, (np.arange(count), 0))
            inputs, support, queries, truth = (t.to(device) for t in (*batch[:3], batch.labels))
            scores = head.episodes(head.preparation(inputs), support, queries)
            float((scores.logits.argmax(-1) == truth).float().mean())
            return scores

        def work_of(head: Head) -> Work:
            head.preparation.fit(Preparation(0.5, True, True, 0.2), features, labels)
            warm = score(head.to(device).eval(), 200)
            if head.miner is not None:
                head.miner.calibrate(ambiguity(warm.fixed), HARD_SHARE)
            return partial(score, head, EPISODES)

        yield features, labels, work_of


def _default_head() -> Head:
    return ModelSettings(**TASK_DEFAULTS["episodic"]).build_head(N)


def episodes(device: torch.device) -> Iterator[Line]:
    """Time three heads on episodes, against easyfsl's Prototypical Networks."""
    with _episodes(device) as (features, labels, work_of):
        theirs = 1000 * _easyfsl_seconds(features, labels.tolist(), device)
        heads = {"fixed": HyperbolicHead(), "default": _default_head(), "paper's": head_around(make_distance())}
        for name, head in heads.items():
            ours = milliseconds(work_of(head))
            yield Line(f"10,000 5-shot episodes, the {name} head / easyfsl", ours, theirs)


def adaptive_episodes(device: torch.device) -> Iterator[Line]:
    """Measure what it costs to adapt 21% of the queries."""
    with _episodes(device) as (_, _, work_of):
        works = work_of(_default_head()), work_of(HyperbolicHead())
        yield compare("10,000 5-shot episodes, the default head / the fixed one", *works)


def _extraction(name: str, size: int, folder: str, device: torch.device) -> Line:
    encoder = build_encoder(EncoderSettings(name, size, pretrained=False))
    plain, steps = timm.create_model(name, num_classes=0, **encoder.spec.options), encoder.spec.preprocessing
    resize = transforms.Resize(size, transforms.InterpolationMode.BICUBIC)
    transform = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(steps.mean, steps.std)])
    corpus, loader = load_corpus(DataSettings("folder", folder)), DataLoader(ImageFolder(folder, transform), 64)
    extractor, load = Extractor(encoder, device), partial(corpus.inputs, preprocessing=steps)
    plain.eval().to(device)
    return compare(
        f"Extraction, {name} at {size} px, {extractor.precision} / a timm loop",
        lambda: list(extractor.batches(np.arange(IMAGES), load)),
        lambda: [plain(images.to(device)).cpu() for images, _ in loader],
        seconds=12,
    )


def extraction(device: torch.device) -> Iterator[Line]:
    """Time three networks on 32 px PNG files that are enlarged, as for CIFAR, against a plain loop in float32.

    Neither side's time includes building the network. For ours that is also compiling it, which takes about a second.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "class").mkdir()
        images = np.random.default_rng(0).integers(256, size=(IMAGES, 32, 32, 3), dtype=np.uint8)
        for number, pixels in enumerate(images):
            Image.fromarray(pixels).save(Path(folder, "class", f"{number}.png"))
        lines = [_extraction(name, size, folder, device) for name, size in NETWORKS.items()]
    yield from lines
    ours, theirs = (geometric_mean(times) for times in zip(*((line.ours, line.theirs) for line in lines), strict=True))
    yield Line("  their geometric mean", ours, theirs)


def photo_encoder(device: torch.device) -> Iterator[Line]:
    """Time the default encoder for photos against the ResNet-18. Both are untrained, which does not change the time."""
    from transformers import Dinov2Config, Dinov2Model

    resnet = build_encoder(EncoderSettings(size=224, pretrained=False))
    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)  # That of dinov2-small.
    dino = EncoderSpec("dinov2-small", "transformers", Preprocessing(168, 168))
    parts = [resnet, Encoder(dino, TransformersNetwork(Dinov2Model(config)))]
    pair, alone = (Extractor(encoder, device) for encoder in (join(EncoderSettings(PHOTO_ENCODER), parts), resnet))
    pixels = resnet.probe(64).contiguous(memory_format=torch.channels_last)
    yield compare(
        "64 photos at 224 px, the ResNet-18 alone / resnet18_dinov2",
        lambda: list(alone.batches(np.arange(64), lambda rows: pixels[rows])),
        lambda: list(pair.batches(np.arange(64), lambda rows: pixels[rows])),
        seconds=15,
    )


def start_up(device: torch.device) -> Iterator[Line]:
    """Time the commands that must not wait for PyTorch."""
    for command in ("--help", "list"):
        started = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("hypmetric"), command], check=True, capture_output=True)
        yield Line(f"hypmetric {command} / one second", 1000 * (time.perf_counter() - started), 1000)
