"""Building an encoder, with its weights, from the user's settings."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from hypmetric.encoders.encoder import NETWORKS, PUBLISHERS, Encoder, EncoderSpec, OwnNetwork
from hypmetric.encoders.fingerprint import require_steady
from hypmetric.encoders.join_names import (
    NAMED,
    OUTPUT,
    PHOTO_ENCODER,
    PROJECTOR,
    SMALLER,
    TIMM_SOURCES,
    is_joined,
    part_names,
)
from hypmetric.encoders.networks import imported, published, state_files
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import InputError, listing, require
from hypmetric.formats import checkpoints
from hypmetric.images import tone_mapping
from hypmetric.images.preprocessing import Preprocessing
from hypmetric.runtime.console import log
from hypmetric.runtime.own_code import OwnCode

OWN_SIZE = 224
SMALLEST_SCALED = 28  # The least side in pixels of a scaled part's input, which is two patches of DINOv2.


def build_encoder(settings: EncoderSettings, will_pretrain: bool = False, own: OwnCode | None = None) -> Encoder:
    """Build the encoder that the settings describe, downloading published weights if it needs them.

    Args:
        settings: Which network to build, and how it sees images.
        will_pretrain: Whether the caller is going to train the network. If so, it starts from random weights by
            default.
        own: The user's own network, which is used instead of ``settings.name``.
    """
    settings = resolved(settings, will_pretrain)
    if is_joined(settings.name) and own is None:
        return _joined(settings)
    settings = _with_folder_named(settings) if own is None else settings
    is_timms = own is None and settings.name not in NETWORKS and not published.is_hugging_face(settings.name)
    require(is_timms or not settings.small_stem, "encoder.small_stem is for timm ResNets. Drop it.")
    if settings.checkpoint is None:
        spec, network = _by_name(settings, will_pretrain, own)
    elif settings.preset is None:
        spec, network = _from_file(settings, own)
    else:
        spec, network = _from_preset(Path(settings.checkpoint).expanduser(), settings.preset)
    preprocessing = _preprocessing(settings, spec.preprocessing)
    precision = spec.precision if settings.precision == "auto" else settings.precision  # A stored one keeps its own.
    spec = replace(spec, preprocessing=preprocessing, precision=precision, mirror=settings.mirror)
    encoder = Encoder(spec, network)
    # A user's own network is checked later, when it is first given images.
    if spec.library in PUBLISHERS:
        require_steady(encoder)
    return encoder


def _with_folder_named(settings: EncoderSettings) -> EncoderSettings:
    """Turn a folder with a saved model, given as the name or as the checkpoint, into the name that loads it."""
    if settings.checkpoint is not None:
        name = published.model_in_folder(Path(settings.checkpoint).expanduser())
        return replace(settings, name=name, checkpoint=None, pretrained=True) if name else settings
    place = Path(settings.name)
    require(
        place.suffix not in state_files.SUFFIXES or not place.is_file(),
        f"{place} holds weights, but does not say of which network. In a run, give encoder.name and "
        "encoder.checkpoint. Elsewhere, name a folder that has the file as model.safetensors or model.pth, and a "
        'config.json such as {"architecture": "resnet18"}.',
    )
    may_be_a_folder = settings.name not in NETWORKS and published.is_hugging_face(settings.name)
    name = published.model_in_folder(place) if may_be_a_folder else None
    return replace(settings, name=name) if name and name.startswith(TIMM_SOURCES) else settings


def _by_name(settings: EncoderSettings, will_pretrain: bool, own: OwnCode | None) -> tuple[EncoderSpec, nn.Module]:
    """Build the network that the settings name, with its published weights unless they ask for random ones."""
    name, pretrained = settings.name, not will_pretrain if settings.pretrained is None else settings.pretrained
    if own is not None:
        return _from_own(own)
    if name not in NETWORKS and published.is_hugging_face(name):
        return _from_transformers(name, pretrained)
    if name not in NETWORKS:
        return _from_timm(name, settings, pretrained)
    require(
        will_pretrain or name == "identity" or settings.pretrained is False,
        f"{name} has no published weights. Set pretrain.epochs, give encoder.checkpoint, or set "
        "encoder.pretrained to false to start from random weights.",
    )
    size = settings.size or NETWORKS[name][1]
    spec = EncoderSpec(name, "hypmetric", Preprocessing(size, size), {"size": size} if name == "lenet" else {})
    return spec, spec.network()


def seen_in_pretraining(settings: EncoderSettings) -> list[Mapping[str, Any]]:
    """Return the records of the images that the encoder in ``settings.checkpoint`` was pretrained on, if it is ours."""
    if settings.checkpoint is None or settings.preset or _with_folder_named(settings).checkpoint is None:
        return []
    stored = checkpoints.load_cached(state_files.weights_file(Path(settings.checkpoint).expanduser()), "encoder")
    return list(stored.get("seen", ())) if stored else []


def _preprocessing(settings: EncoderSettings, usual: Preprocessing) -> Preprocessing:
    """Apply the user's size, resize and fit to the preprocessing that the network comes with."""
    size, fit = settings.size or usual.size, settings.fit or usual.fit
    # The published margin is cut off only under the published fit. A user who asks for `squash` wants the whole image.
    keeps_margin = settings.fit is None or fit == usual.fit != "squash"
    resize = settings.resize or settings.size or (usual.resize if keeps_margin else size)
    require(resize >= size or fit == "pad", f"encoder.resize ({resize}) must be at least encoder.size ({size}).")
    return replace(usual, size=size, resize=resize, fit=fit, tones=tone_mapping.RULE, value_range=None)


def resolved(settings: EncoderSettings, will_pretrain: bool) -> EncoderSettings:
    """Replace a short name such as ``resnet18_dinov2`` by the plain ResNet-18, unless published weights are used."""
    other_weights = will_pretrain or settings.pretrained is False or settings.checkpoint is not None
    return replace(settings, name=EncoderSettings.name) if settings.name in NAMED and other_weights else settings


def _joined(settings: EncoderSettings) -> Encoder:
    """Build each network of a joined encoder and join them. By default the first network sets the image size."""
    first, *others = part_names(settings.name)
    require(first.scale == 1, f"In '{settings.name}', the first network sees the whole encoder.size. Drop its @.")
    require(not others or not settings.checkpoint, "encoder.checkpoint holds one network. Join only its stages.")
    encoders = [build_encoder(replace(settings, name=first.network))]
    size = encoders[0].spec.preprocessing.size
    for part in others:
        side = size if part.scale == 1 else max(round(part.scale * size), SMALLEST_SCALED)
        try:
            encoders.append(build_encoder(replace(settings, name=part.network, size=side, resize=None)))
        except InputError as error:
            if settings.name != PHOTO_ENCODER:
                raise
            ways = f"--encoder {SMALLER} (in a run, --encoder.name; in Python, encoder=)"
            raise InputError(f"{error} The smaller and less accurate ResNet-18 alone is {ways}.") from error
    ours = settings.checkpoint is not None and settings.preset is None
    return join(settings, encoders, Path(settings.checkpoint or "").expanduser() if ours else None)


def _projector_weights(network: str, stages: dict[str, float], file: Path | None) -> dict[str, Tensor]:
    """Load the projector's weights if it is among the ``stages``. If there are none, remove it from ``stages``."""
    if PROJECTOR not in stages:
        return {}
    weights: dict[str, Tensor] = checkpoints.load(file, "encoder").get("projector", {}) if file else {}
    if not weights:
        lacking = f"These weights of {network} come with no projector"
        require(len(stages) > 1, f"{lacking}. Set pretrain.projector, or ask for '{OUTPUT}'.")
        log.warning("%s, so that stage is left out.", lacking)
        del stages[PROJECTOR]
    return weights


def join(settings: EncoderSettings, encoders: list[Encoder], file: Path | None = None) -> Encoder:
    """Join plain encoders into the one that ``settings.name`` describes.

    Args:
        settings: The settings of the joined encoder.
        encoders: One encoder for each network in the name, in the same order.
        file: The file of a network that hypmetric pretrained, from which the ``projector`` stage is loaded.
    """
    specs, size = [encoder.spec for encoder in encoders], encoders[0].spec.preprocessing.size
    require(all(spec.library != "joined" for spec in specs), "A joined encoder cannot be part of another.")
    names = part_names(settings.name)
    projector, *_ = (_projector_weights(name.network, name.weights, file) for name in names)
    parts = [{"spec": asdict(spec), "weights": name.weights} for spec, name in zip(specs, names, strict=True)]
    if projector:
        parts[0]["projector"] = dict(zip(("hidden", "width"), projector["0.weight"].shape, strict=True))
    first = specs[0].preprocessing
    # Each part normalises for itself, so the shared step only scales to [0, 1].
    shared = Preprocessing(size, settings.resize or size, mean=(0.0,) * 3, std=(1.0,) * 3)
    shared = replace(shared, fit=first.fit, tones=tone_mapping.RULE, value_range=first.value_range)
    origins = " + ".join(dict.fromkeys(spec.weights for spec in specs))
    supervised = any(spec.imagenet_labels for spec in specs)
    precisions = {spec.precision for spec in specs}
    spec = EncoderSpec(settings.name, "joined", shared, {"parts": parts}, weights=origins, imagenet_labels=supervised)
    spec = replace(
        spec,
        precision=precisions.pop() if len(precisions) == 1 else "float32",
        mirror=settings.mirror,
        trained_sets=tuple(name for part in specs for name in part.trained_sets),
        trained_classes=tuple(name for part in specs for name in part.trained_classes),
    )
    network = spec.joined([encoder.network for encoder in encoders])
    if projector:
        network.get_submodule("parts.0.projector").load_state_dict(projector)
    return Encoder(spec, network)


def _from_own(own: OwnCode) -> tuple[EncoderSpec, nn.Module]:
    """Build the user's network. If it has an integer attribute ``size``, that is its input size."""
    network = own.build(nn.Module)
    stated = getattr(network, "size", None)
    size = stated if isinstance(stated, int) else OWN_SIZE
    spec = EncoderSpec(own.class_path, "own", Preprocessing(size, size), {"init_args": own.init_args}, weights="own")
    return spec, OwnNetwork(network)


def _from_timm(name: str, settings: EncoderSettings, pretrained: bool) -> tuple[EncoderSpec, nn.Module]:
    name = published.current_timm_name(name) or name
    preprocessing, fixed_size, supervised, options = published.timm_description(name, list(NETWORKS))
    options |= {"small_stem": True} if settings.small_stem else {}
    if fixed_size and settings.size is not None:
        options["img_size"] = settings.size
    spec = EncoderSpec(name, "timm", preprocessing, options, precision="auto")
    if pretrained:
        log.info("Loading %s.", name)
        spec = replace(spec, weights="published", imagenet_labels=supervised)
    return spec, published.timm_network(name, options, pretrained)


def _from_transformers(name: str, pretrained: bool) -> tuple[EncoderSpec, nn.Module]:
    log.info("Loading %s.", name)
    network, config, preprocessing, supervised = published.load_transformers(name)
    spec = EncoderSpec(name, "transformers", preprocessing, config, precision="auto")
    if not pretrained:
        return spec, spec.network()
    return replace(spec, weights="published", imagenet_labels=supervised), network


def _from_file(settings: EncoderSettings, own: OwnCode | None) -> tuple[EncoderSpec, nn.Module]:
    """Load an encoder that hypmetric pretrained, or else the user's weights for the network that the settings name."""
    path = state_files.weights_file(Path(settings.checkpoint or "").expanduser())
    contents = state_files.read_state(path)
    if not {"kind", "task"} & contents.keys():
        spec, network = _by_name(replace(settings, pretrained=False), False, own)
        unwrapped = getattr(network, "module", network) if own else network
        is_grey = state_files.load_state(unwrapped, contents, spec.name, path)
        steps = spec.preprocessing.for_grey() if is_grey else spec.preprocessing
        return replace(spec, preprocessing=steps, weights=f"the file {path.name}"), network
    stored = checkpoints.load(path, "encoder")
    require(
        own is not None or stored["spec"]["library"] != "own",
        f"{path} holds the weights of {stored['spec']['name']}. Name that too, with --encoder.class_path.",
    )
    encoder = Encoder.from_stored(stored, own)
    return encoder.spec, encoder.network


def _from_preset(path: Path, preset: str) -> tuple[EncoderSpec, nn.Module]:
    """Load a ResNet-12 that another project published."""
    weights, widths, preprocessing, trained_sets = imported.read_resnet12(path, preset)
    spec = EncoderSpec("resnet12", "hypmetric", preprocessing, {"widths": widths}, weights=f"{preset}: {path.name}")
    spec = replace(spec, trained_sets=trained_sets)
    network = spec.network()
    expected = network.state_dict()
    # Older versions of PyTorch kept no batch counter, and a frozen BatchNorm never reads it.
    weights = {key: value for key, value in expected.items() if key.endswith("num_batches_tracked")} | weights
    wrong = sorted(expected.keys() ^ weights.keys()) or [k for k in expected if expected[k].shape != weights[k].shape]
    require(not wrong, f"{path} does not fit ResNet-12 at {listing(wrong)}. Check encoder.preset and the file.")
    network.load_state_dict(weights)
    return spec, network
