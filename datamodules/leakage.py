"""Which classes an encoder was trained on, and whether a test has any of them."""

import re
from dataclasses import replace

from hypmetric.datamodules.splitting import Splits
from hypmetric.datamodules.standard.benchmarks import benchmarks
from hypmetric.encoders.encoder import EncoderSpec
from hypmetric.errors import listing, require

MEANING = "These results are not few-shot results."


def trained_on(encoder: EncoderSpec, dataset: str, splits: Splits) -> EncoderSpec:
    """Return the spec of this encoder once it has been trained on the training split too."""
    if dataset in benchmarks():
        return replace(encoder, trained_sets=tuple(sorted({*encoder.trained_sets, dataset})))
    return replace(encoder, trained_classes=tuple(sorted({*encoder.trained_classes, *splits.classes("train")})))


def _classes_of(dataset: str, split: str) -> list[str]:
    benchmark = benchmarks()[dataset]
    return benchmark.split_classes(split) if benchmark.class_split else list(benchmark.classes)


def leakage_warning(encoder: EncoderSpec, dataset: str, splits: Splits, episodic: bool) -> str | None:
    """Return a warning if the encoder was trained on test classes. Their names show that in any folder.

    A classification tests the classes that it trains on, so there only ImageNet's labels count.
    """
    is_standard = dataset in benchmarks()
    tested = _classes_of(dataset, "test") if is_standard else splits.classes("test")
    if encoder.imagenet_labels and (synsets := _imagenet_synsets(tested)):
        which = f"the test classes of {dataset}" if is_standard else _some_of(synsets, tested)
        return f"{encoder.name} was trained on ImageNet's labels, which include {which}. {MEANING}"
    if not episodic:
        return None
    sources = {name: _classes_of(name, "train") for name in encoder.trained_sets}
    for source, classes in (sources | {"your own data": list(encoder.trained_classes)}).items():
        known = set(classes)
        seen = [name for name in tested if name in known or known.intersection(_synsets_in(name))]
        if not (is_standard and source in sources):  # Unrelated sets number their classes alike.
            seen = [name for name in seen if not name.isdigit()]
        if seen:
            return f"{encoder.name} was trained on {source}, with {_some_of(seen, tested)}. {MEANING}"
    return None


def _some_of(seen: list[str], tested: list[str]) -> str:
    return f"{len(seen)} of the {len(tested)} test classes ({listing(seen, 3)})"


def _synsets_in(name: str) -> list[str]:
    """Return the WordNet ids in a class name such as ``n02085620`` or ``n02085620-Chihuahua``."""
    return re.findall(r"(?<![a-z\d])n\d{8}(?!\d)", name.lower())


def _imagenet_synsets(classes: list[str]) -> list[str]:
    named = {synset for name in classes for synset in _synsets_in(name)}
    if not named:
        return []
    from timm.data.imagenet_info import ImageNetInfo

    return sorted(named.intersection(ImageNetInfo("imagenet-22k").label_names() + ImageNetInfo().label_names()))


def require_chosen_encoder(dataset: str, flag: str) -> None:
    """Refuse a set of ImageNet's classes, for a user who has left the encoder at a default that knows them all."""
    require(
        dataset not in benchmarks() or not benchmarks()[dataset].from_imagenet,
        f"The default encoder was trained on ImageNet's labels, which include the test classes of {dataset}. Train "
        f"one on its base classes, as the experiment {dataset}_1shot does, or name an encoder with {flag}.",
    )
