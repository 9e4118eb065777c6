"""Concatenating the features of several stages of one network, or of several networks.

Each stage gives one block of features, which is normalised and multiplied by the stage's weight. Centring a block needs
examples, so ``FeaturePreparation`` does that later.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from hypmetric.encoders.join_names import OUTPUT, PROJECTOR
from hypmetric.encoders.networks.convnets import layer_outputs
from hypmetric.encoders.networks.published import TransformersNetwork
from hypmetric.encoders.networks.resnet11 import ResNet11
from hypmetric.errors import require


class Projector(nn.Sequential):
    """The hidden layer that pretraining can put before its classifier. It maps ``[B, n]`` to ``[B, width]``.

    It reads only the first ``width`` features, which are those that the network is trained to classify from.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__(
            nn.Linear(width, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, width)
        )
        self.width = width

    def forward(self, input: Tensor) -> Tensor:
        projected: Tensor = super().forward(input[:, : self.width])  # type: ignore[no-untyped-call]
        return projected


class Stages(nn.Module):
    """Runs a network on normalised images, and also collects the output of some of its stages.

    It returns the usual features ``[B, n]``, and one map ``[B, C, ...]`` for each of the stage ``numbers``.
    """

    def __init__(self, network: nn.Module, numbers: list[int]) -> None:
        super().__init__()
        self.network, self.numbers = network, numbers
        tells = isinstance(network, TransformersNetwork | nn.Sequential) or hasattr(network, "forward_intermediates")
        require(tells or not numbers, f"{type(network).__name__} does not give its stages. Ask for '{OUTPUT}' only.")

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        network: Any = self.network
        if not self.numbers:
            return network(images), []
        if isinstance(network, TransformersNetwork):
            return network.with_stages(images, self.numbers)
        if hasattr(network, "forward_intermediates"):  # This is how timm's models give their stages.
            last, maps = network.forward_intermediates(images, indices=self.numbers, norm=True)
            return network.forward_head(last), [maps[index] for index in range(len(self.numbers))]
        outputs = layer_outputs(network, images)
        usual = network.features_among(outputs) if isinstance(network, ResNet11) else outputs[-1]
        return usual, [outputs[number] for number in self.numbers]


class Part(nn.Module):
    """One network of a joined encoder, with its own normalisation and image size.

    It takes pixels from 0 to 255, ``[B, 3, side, side]``, and returns a block ``[B, width]`` for each stage in
    ``weights``.
    """

    shrink: Tensor | None

    def __init__(self, normalizer: nn.Module, network: nn.Module, weights: dict[str, float], sides: tuple[int, int]):
        """``sides`` holds the side of the joined encoder's images, and then the side that this network sees."""
        super().__init__()
        self.normalizer, self.weights = normalizer, weights
        self.stages: nn.Module = Stages(network, sorted(int(stage) for stage in weights if stage.isdigit()))
        self.projector: Projector | None = None
        # Resizing by two matrix products gives the same pixels in every runtime that a model is exported to.
        identity = torch.eye(sides[0])[None, None]
        matrix = interpolate(identity, sides[::-1], mode="bicubic", antialias=True)[0, 0]
        self.register_buffer("shrink", None if sides[0] == sides[1] else matrix, persistent=False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        images = self.normalizer(pixels)
        if self.shrink is not None:
            # The matrix leaves a constant as it is, but not once it is rounded to bfloat16. In a photo of little
            # contrast that error would rival the picture, so only the deviations from its mean pass the matrix.
            level = images.mean((2, 3), keepdim=True)
            images = level + self.shrink @ (images - level).contiguous() @ self.shrink.t()  # OpenVINO lacks `mT`.
        usual, maps = self.stages(images)
        numbered = sorted((stage for stage in self.weights if stage.isdigit()), key=int)
        pooled = {OUTPUT: usual} | {stage: _mean(values) for stage, values in zip(numbered, maps, strict=True)}
        if self.projector is not None:
            pooled[PROJECTOR] = self.projector(usual)
        return [weight * normalize(pooled[stage].float()) for stage, weight in self.weights.items()]


def _mean(values: Tensor) -> Tensor:
    """Average a map ``[B, C, ...]`` over all its positions, which gives ``[B, C]``."""
    return values if values.dim() == 2 else values.mean(tuple(range(2, values.dim())))


class JoinedNetwork(nn.Module):
    """Maps images from 0 to 1, ``[B, 3, side, side]``, to the concatenated blocks of all parts, ``[B, n]``."""

    def __init__(self, parts: list[Part]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def blocks(self, images: Tensor) -> list[Tensor]:
        """Return the blocks of all parts separately, each ``[B, width]``."""
        return [block for part in self.parts for block in part(255 * images)]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.blocks(images), 1)
