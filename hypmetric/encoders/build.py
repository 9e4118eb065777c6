"""From the user's settings to an encoder with its weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from hypmetric.encoders import imported, published
from hypmetric.encoders.encoder import NETWORKS, Encoder, EncoderSpec
from hypmetric.encoders.own import OwnNetwork
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import InputError, listing, require
from hypmetric.files import checkpoints
from hypmetric.images import Preprocessing
from hypmetric.own_code import OwnCode

OWN_SIZE = 224


def build_encoder(settings: EncoderSettings, will_pretrain: bool = False, own: OwnCode | None = None) -> Encoder:
    """Make the encoder, downloading published weights if it uses them. ``own`` takes the place of the name."""
    pretrained = not will_pretrain if settings.pretrained is None else settings.pretrained
    name = settings.name.removeprefix("timm/")
    if settings.checkpoint is not None:
        spec, network = _from_file(Path(settings.checkpoint).expanduser(), settings.preset, own)
    elif own is not None:
        spec, network = _from_own(own)
    elif name in NETWORKS:
        require(
            will_pretrain or name == "identity" or settings.pretrained is False,
            f"{name} has no published weights. Set pretrain.epochs, or give encoder.checkpoint.",
        )
        size = settings.size or NETWORKS[name][1]
        spec = EncoderSpec(name, "hypmetric", Preprocessing(size, size), {"size": size} if name == "lenet" else {})
        network = spec.network()
    elif "/" in name or Path(name).is_dir():
        spec, network = _from_transformers(name, pretrained)
    else:
        spec, network = _from_timm(name, settings, pretrained)
    size = settings.size or spec.preprocessing.size
    resize = settings.resize or settings.size or spec.preprocessing.resize
    require(resize >= size, f"encoder.resize ({resize}) must be at least encoder.size ({size}).")
    preprocessing = replace(spec.preprocessing, size=size, resize=resize)
    return Encoder(
        replace(spec, preprocessing=preprocessing, precision=settings.precision, mirror=settings.mirror), network
    )


def _from_own(own: OwnCode) -> tuple[EncoderSpec, nn.Module]:
    network = own.build(nn.Module)
    size = stated if isinstance(stated := getattr(network, "size", None), int) else OWN_SIZE
    spec = EncoderSpec(own.class_path, "own", Preprocessing(size, size), {"init_args": own.init_args}, weights="own")
    return spec, OwnNetwork(network)


def _from_timm(name: str, settings: EncoderSettings, pretrained: bool) -> tuple[EncoderSpec, nn.Module]:
    preprocessing, fixed_size, supervised = published.timm_description(name, list(NETWORKS))
    options: dict[str, Any] = {"small_stem": True} if settings.small_stem else {}
    if fixed_size and settings.size is not None:
        options["img_size"] = settings.size
    spec = EncoderSpec(name, "timm", preprocessing, options)
    if pretrained:
        spec = replace(spec, weights="published", imagenet_labels=supervised)
    return spec, published.timm_network(name, options, pretrained)


def _from_transformers(name: str, pretrained: bool) -> tuple[EncoderSpec, nn.Module]:
    network, config, preprocessing, supervised = published.load_transformers(name)
    spec = EncoderSpec(name, "transformers", preprocessing, config)
    if not pretrained:
        return spec, spec.network()
    return replace(spec, weights="published", imagenet_labels=supervised), network


def _from_file(path: Path, preset: str | None, own: OwnCode | None) -> tuple[EncoderSpec, nn.Module]:
    if preset is None:
        try:
            stored = checkpoints.load(path, "encoder")
        except InputError as error:
            raise InputError(f"{error} For a ResNet-12 from another project, set encoder.preset.") from error
        require(
            own is not None or stored["spec"]["library"] != "own",
            f"{path} holds the weights of {stored['spec']['name']}. Name that too, with --encoder.class_path.",
        )
        encoder = Encoder.from_stored(stored, own)
        return encoder.spec, encoder.network
    weights, widths, preprocessing = imported.read_resnet12(path, preset)
    spec = EncoderSpec("resnet12", "hypmetric", preprocessing, {"widths": widths}, weights=f"{preset}: {path.name}")
    network = spec.network()
    expected = network.state_dict()
    # Older versions of PyTorch kept no batch counter, and a frozen BatchNorm never reads it.
    weights = {key: value for key, value in expected.items() if key.endswith("num_batches_tracked")} | weights
    wrong = sorted(expected.keys() ^ weights.keys()) or [k for k in expected if expected[k].shape != weights[k].shape]
    require(not wrong, f"{path} does not fit ResNet-12 at {listing(wrong)}. Check encoder.preset and the file.")
    network.load_state_dict(weights)
    return spec, network
