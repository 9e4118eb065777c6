"""The encoder: a network with its preprocessing, and the description from which both are rebuilt."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from hypmetric.encoders.joined import JoinedNetwork, Part, Projector
from hypmetric.encoders.networks import convnets, published, resnet11, resnet12, wrn
from hypmetric.errors import InputError, require
from hypmetric.heads.preparation import Blocks
from hypmetric.images.preprocessing import Levels, Preprocessing
from hypmetric.images.tone_mapping import FITTED_RULE
from hypmetric.runtime.devices import has_bfloat16, true_float32
from hypmetric.runtime.own_code import stored_code
from hypmetric.runtime.randomness import seeded

# The networks that hypmetric defines, each with its constructor and its usual input size.
NETWORKS: dict[str, tuple[Callable[..., nn.Module], int]] = {
    "lenet": (convnets.lenet, 28),
    "conv4": (convnets.conv4, 84),
    "resnet11": (resnet11.ResNet11, 84),
    "resnet12": (resnet12.resnet12, 84),
    "resnet12_wide": (lambda: resnet12.resnet12(resnet12.WIDE), 84),
    "wrn28_2": (wrn.wrn28_2, 32),
    "identity": (nn.Flatten, 32),
}

PUBLISHERS = ("timm", "transformers")  # The libraries of published networks.
DESCRIBED = "described"  # In the place of a library, where only the features are at hand. See `described.py`.
USUAL_SIDES = (224, 84, 32, 28, 64, 96, 128, 256, 299, 384, 16, 8)  # Tried on a user's network that fails on its own.
NETWORK_ERRORS = (RuntimeError, AssertionError, ValueError, IndexError, TypeError)


@dataclass(frozen=True)
class EncoderSpec:
    """Everything but the weights that is needed to rebuild an encoder, offline and without any other file.

    Attributes:
        name: The encoder's name, or the import path of a user's network.
        library: What builds the network: ``hypmetric``, ``timm``, ``transformers``, ``joined``, ``own`` for the
            user's code, or ``described`` if nothing does.
        preprocessing: How an image becomes the network's input.
        options: What that library needs to build the network, such as a Hugging Face config.
        precision: The arithmetic of extraction: ``float32``, ``bfloat16``, or ``auto`` for the faster on each device.
        weights: Where the weights came from, in words.
        imagenet_labels: Whether the weights were trained with ImageNet's labels.
        mirror: Whether the features are averaged over each image and its mirror image.
        trained_sets: The standard sets on whose training classes the weights were trained, as far as that is known.
        trained_classes: The names of the user's own classes that they were trained on.
    """

    name: str
    library: str
    preprocessing: Preprocessing
    options: dict[str, Any] = field(default_factory=dict)
    precision: str = "float32"
    weights: str = "random"
    imagenet_labels: bool = False
    mirror: bool = False
    trained_sets: tuple[str, ...] = ()
    trained_classes: tuple[str, ...] = ()

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Rebuild a spec from what ``dataclasses.asdict`` made of it."""
        return cls(**{**stored, "preprocessing": Preprocessing(**stored["preprocessing"])})

    def network(self, named_again: object = None, trust_code: bool = False, blank: bool = False) -> nn.Module:
        """Build the network, with untrained weights.

        Args:
            named_again: For a user's own network, the class or module that the caller supplies.
            trust_code: Whether a user's own network may instead be imported by the name in this spec.
            blank: Whether the weights may be left uninitialised, because the caller will load all of them.
        """
        if self.library == "own":
            own = stored_code("encoder", self.name, self.options["init_args"], named_again, trust_code)
            return OwnNetwork(own.build(nn.Module))
        require(named_again is None, f"The file holds its encoder, {self.name}. Do not give another.")
        if self.library == DESCRIBED:
            return nn.Identity()  # It is only ever given features.
        if self.library == "joined":
            parts = [EncoderSpec.from_dict(part["spec"]) for part in self.options["parts"]]
            return self.joined([part.network(blank=blank) for part in parts])
        if self.library == "timm":
            return published.timm_network(self.name, self.options)
        if self.library == "transformers":
            return published.transformers_network(self.options, blank)
        return NETWORKS[self.name][0](**self.options)

    def joined(self, networks: list[nn.Module]) -> JoinedNetwork:
        """Build a joined encoder's network from the networks of its parts."""
        parts = []
        for part, network in zip(self.options["parts"], networks, strict=True):
            steps = Preprocessing(**part["spec"]["preprocessing"])
            parts.append(Part(Normalize(steps), network, part["weights"], (self.preprocessing.size, steps.size)))
            if "projector" in part:
                parts[-1].projector = Projector(**part["projector"])
        return JoinedNetwork(parts)


class OwnNetwork(nn.Module):
    """Runs the user's module on normalised images ``[B, 3, size, size]``, and flattens its output to ``[B, n]``."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        # Our batches are channels last, on which the user's `view` would fail.
        features = self.module(images.contiguous())
        if isinstance(features, tuple | list) and len(features) == 1:
            (features,) = features
        if not isinstance(features, Tensor) or features.dim() < 2:
            is_tensor = isinstance(features, Tensor)
            given = f"the shape {list(features.shape)}" if is_tensor else f"a {type(features).__name__}"
            wanted = "must return one tensor with a row of features for each image"
            raise InputError(f"{type(self.module).__name__} {wanted}, and returns {given}. Wrap it to return that.")
        return features.flatten(1)


class Normalize(nn.Module):
    """Turns RGB pixels from 0 to 255, ``[B, 3, H, W]``, into a network's float input of the same shape."""

    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.flip = preprocessing.channel_order == "bgr"
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels.flip(1) if self.flip else pixels).float() - self.mean) / self.std


class Encoder(nn.Module):
    """A network that maps uint8 images ``[B, 3, size, size]`` to float32 features ``[B, n]``.

    An input ``[B, n]`` is taken to be features already, and is only converted to float32. The encoder starts frozen:
    its weights take no gradient, and it stays in evaluation mode, so BatchNorm keeps its statistics. ``unfreezing.py``
    has what a task needs in order to train it.
    """

    def __init__(self, spec: EncoderSpec, network: nn.Module | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.normalize = Normalize(spec.preprocessing)
        self.network = spec.network() if network is None else network
        # A user's network may be on a GPU already.
        self.normalize.to(next(self.network.parameters(), torch.empty(0)).device)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @property
    def trains(self) -> bool:
        """Whether any of its weights has been unfrozen, so that the features can change."""
        return any(weight.requires_grad for weight in self.parameters())

    def precision_on(self, device: torch.device) -> str:
        """Return the arithmetic in which its features are extracted on a device, ``float32`` or ``bfloat16``."""
        if self.spec.library == DESCRIBED:
            return str(self.spec.options["precision"])
        if self.spec.precision != "auto":
            return self.spec.precision
        return "bfloat16" if has_bfloat16(device) and not self.trains else "float32"

    def forward(self, inputs: Tensor, precision: str | None = None) -> Tensor:
        """Encode in this ``precision``, or else in the spec's. ``auto`` is float32 here, and left to extraction."""
        if inputs.dim() == 2:
            return inputs.float()
        halved = (precision or self.spec.precision) == "bfloat16"  # Whatever a Trainer's precision is.
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=halved), true_float32(inputs.device):
            return self.of_images(inputs)

    def of_images(self, pixels: Tensor) -> Tensor:
        """Encode images in the caller's precision. ``forward`` calls this under the spec's precision."""
        images = self.normalize(pixels)
        features: Tensor = self.network(images).float()
        return (features + self.network(images.flip(3)).float()) / 2 if self.spec.mirror else features

    def decode_as(self, stored: EncoderSpec, keep_fit: bool) -> None:
        """Decode images as a checkpoint's encoder did, since an older checkpoint may follow older rules.

        The way that images are made square is also taken from the checkpoint, unless ``keep_fit`` is set.
        """
        now, then = self.spec.preprocessing, stored.preprocessing
        steps = replace(now, tones=then.tones, value_range=then.value_range, origin=then.origin)
        self.spec = replace(self.spec, preprocessing=steps if keep_fit else replace(steps, fit=then.fit))

    def fitted_to(self, levels: Levels) -> Self:
        """Return an encoder with the same network that reads its inputs at the given levels.

        This encoder itself is returned if ``levels`` is empty, if it has levels already, or if it was stored before
        levels were fitted.
        """
        steps = self.spec.preprocessing
        if steps.tones < FITTED_RULE or steps.value_range or steps.origin or not any(levels):
            return self
        other = copy.copy(self)
        other.spec = replace(self.spec, preprocessing=replace(steps, **levels._asdict()))
        return other

    def probe(self, images: int = 1) -> Tensor:
        """Return a fixed batch of noise images, uint8 ``[images, 3, size, size]``, on the encoder's device."""
        size = self.spec.preprocessing.size
        noise = torch.randint(256, (images, 3, size, size), generator=torch.Generator().manual_seed(0))
        return noise.to(self.normalize.mean.device, torch.uint8)

    @cached_property
    def dim(self) -> int:
        """The number of features, found by a forward pass, since timm's ``num_features`` is wrong for some models."""
        if self.spec.library == DESCRIBED:
            return int(self.spec.options["dim"])
        try:
            return int(self(self.probe()).shape[1])
        except InputError:
            raise
        except NETWORK_ERRORS as error:
            raise InputError(self._why_unusable(error)) from error

    def _why_unusable(self, error: Exception) -> str:
        """Say why the network fails. The size is blamed only if the network is built for one, or takes another."""
        name, size = self.spec.name, self.spec.preprocessing.size
        if self.spec.library == "joined":
            return f"{name} lacks one of those stages, or cannot take {size} px images ({error}). Change encoder.size."
        if self.spec.library != "own":
            return f"{name} cannot take {size} px images ({error}). Change encoder.size."
        for side in USUAL_SIDES:
            with suppress(*NETWORK_ERRORS):
                self(torch.zeros(1, 3, side, side, dtype=torch.uint8, device=self.normalize.mean.device))
                return f"{name} cannot take {size} px images ({error}). Change encoder.size, for instance to {side}."
        return f"{name} fails on a batch of images with three channels, [1, 3, {size}, {size}]: {error}"

    @cached_property
    def blocks(self) -> Blocks:
        """The width and the weight of each block of a joined encoder's features. It is empty for other encoders."""
        if self.spec.library == DESCRIBED:
            return tuple((width, weight) for width, weight in self.spec.options["blocks"])
        if not isinstance(self.network, JoinedNetwork) or not self.dim:
            return ()
        weights = [weight for part in self.spec.options["parts"] for weight in part["weights"].values()]
        widths = [block.shape[1] for block in self.network.blocks(self.normalize(self.probe()))]
        return tuple(zip(widths, weights, strict=True))

    def stored(self) -> dict[str, Any]:
        """Return the spec and the weights as plain values and tensors, ready for ``torch.save``."""
        return {"spec": asdict(self.spec), "weights": published.canonical_keys(self.network, self.network.state_dict())}

    @classmethod
    def from_stored(cls, stored: dict[str, Any], named_again: object = None, trust_code: bool = False) -> Self:
        """Rebuild an encoder, with its weights. ``EncoderSpec.network`` explains the last two arguments."""
        spec = EncoderSpec.from_dict(stored["spec"])
        with seeded(0):
            encoder = cls(spec, spec.network(named_again, trust_code, blank=True))
        encoder.load_weights(stored["weights"])
        return encoder

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Load stored weights into the network, or raise ``InputError`` if they do not fit it."""
        try:
            self.network.load_state_dict(weights)
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:300]
            remedy = "Use the version of its library, or of your class, with which they were stored."
            raise InputError(f"The stored weights do not fit {self.spec.name}. {detail} {remedy}") from error
