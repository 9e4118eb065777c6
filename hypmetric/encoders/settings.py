"""The ``encoder`` section of a config."""

from dataclasses import dataclass, fields
from typing import Literal

from hypmetric.errors import require, require_choices
from hypmetric.runtime import limits
from hypmetric.runtime.idle import IdleSettings, idle

Precision = Literal["auto", "float32", "bfloat16"]


@dataclass(frozen=True)
class EncoderSettings:
    """The encoder, which is frozen unless model.train_encoder is set.

    Args:
        name: lenet, conv4, resnet11, resnet12, resnet12_wide, wrn28_2, a timm model, a Hugging Face model
            (owner/name, or its folder), or identity for features computed elsewhere. Stages and networks can be
            joined, as in 'resnet18.a1_in1k[out, 3=0.5] + facebook/dinov2-small@0.75'. resnet18_dinov2 and
            resnet18_stages are short for two of those.
        size: The side of the input in pixels. By default it is the model's own.
        resize: The short side is scaled to this before the centre crop. By default it equals a given size,
            and otherwise follows the model.
        pretrained: Whether a timm or Hugging Face model starts from its published weights. By default it
            does, unless the experiment pretrains it or a checkpoint is given.
        checkpoint: A file of weights: a pretrained encoder of ours, or a ResNet-12 named by preset.
        preset: Where a ResNet-12 checkpoint comes from: feat_mini, feat_tiered, rfs_mini, rfs_tiered,
            rfs_cifar or meta_baseline.
        small_stem: Give a timm ResNet the 3x3 stem without pooling that is usual for 32 px images.
        mirror: Average the features of each image and of its mirror image. Extraction takes twice as long.
        precision: Arithmetic for extracting features. auto gives a timm or Hugging Face model bfloat16 where the
            processor or the GPU has that natively, and is float32 otherwise.
        fit: How an image becomes square: crop its centre, squash it, or pad it. By default as the model was published.
    """

    name: str = "resnet18.a1_in1k"
    size: int | None = None
    resize: int | None = None
    pretrained: bool | None = None
    checkpoint: str | None = None
    preset: str | None = None
    small_stem: bool = False
    mirror: bool = False
    precision: Precision = "auto"
    fit: Literal["crop", "squash", "pad"] | None = None

    def __post_init__(self) -> None:
        require(self.size is None or self.size >= 1, "encoder.size must be at least 1.")
        require(self.preset is None or self.checkpoint is not None, "encoder.preset needs encoder.checkpoint.")
        require_choices("encoder", self)
        for name in ("size", "resize"):
            limits.require_at_most(f"encoder.{name}", getattr(self, name), limits.IMAGE_SIDE)


def idle_on_features(name: str) -> IdleSettings:
    """Return the settings that have no effect where the data is features. Naming ``identity`` says just that."""
    names = [] if name == "identity" else [field.name for field in fields(EncoderSettings)]
    return idle("encoder", names, "the data is features already", "data.root")
