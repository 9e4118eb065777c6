"""Models from timm and Hugging Face, with the preprocessing that they were published with."""

import json
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from hypmetric.errors import InputError, require, suggestion
from hypmetric.images import Preprocessing

# Parts of a model's name that mean it was trained with ImageNet's labels.
_IMAGENET_LABELS = ("in1k", "in12k", "in21k", "in22k", "imagenet")


def _unavailable(name: str, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"Cannot load the encoder '{name}': {cause} Check its name and the network connection.")


def timm_network(name: str, options: dict[str, Any], pretrained: bool = False) -> nn.Module:
    """A timm model without its classifier. ``options`` may hold ``img_size`` and ``small_stem``."""
    import timm

    arguments = {key: value for key, value in options.items() if key != "small_stem"}
    try:
        network: nn.Module = timm.create_model(name, pretrained=pretrained, num_classes=0, **arguments)
    except Exception as error:
        raise _unavailable(name, error) from error
    if options.get("small_stem"):
        stem = getattr(network, "conv1", None)
        if not isinstance(stem, nn.Conv2d) or not hasattr(network, "maxpool") or pretrained:
            raise InputError("encoder.small_stem is for timm ResNets that are trained from scratch.")
        network.conv1 = nn.Conv2d(3, stem.out_channels, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
    return network


def timm_description(name: str, known: list[str]) -> tuple[Preprocessing, bool, bool]:
    """The model's preprocessing, whether its input size is built in, and whether it saw ImageNet's labels."""
    import timm

    if not timm.is_model(name):
        hint = suggestion(name, [*known, *timm.list_models()])
        raise InputError(f"Unknown encoder '{name}'.{hint} Use {', '.join(known)} or a timm model.")
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise _unavailable(name, error) from error
    if config is None:
        return Preprocessing(224, 256), False, False
    size = config.input_size[-1]
    resize = max(size, int(size / config.crop_pct))  # Some models pad; we only crop.
    preprocessing = Preprocessing(size, resize, config.interpolation, tuple(config.mean), tuple(config.std))
    return (preprocessing, config.fixed_input_size, any(mark in (config.tag or "") for mark in _IMAGENET_LABELS))


class TransformersNetwork(nn.Module):
    """A Hugging Face vision model as ``[B, 3, H, W]`` → ``[B, n]``."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)
        if self.model.config.model_type in ("vit", "deit"):
            self.model.pooler = None  # Classifiers are published without it, so it would hold random weights.
        # DINOv2 and the convolutional models adapt to any size unasked.
        resizes = self.model.config.model_type.startswith(("vit", "deit", "beit", "clip", "siglip"))
        self.arguments = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, pixels: Tensor) -> Tensor:
        return self.with_stages(pixels, [])[0]

    def with_stages(self, pixels: Tensor, numbers: list[int]) -> tuple[Tensor, list[Tensor]]:
        """The features, and the maps ``[B, C, ...]`` after some of the layers, counted from 1."""
        output = self.model(pixel_values=pixels, output_hidden_states=bool(numbers), **self.arguments)
        pooled = getattr(output, "pooler_output", None)
        features = torch.flatten(output.last_hidden_state[:, 0] if pooled is None else pooled, 1)
        return features, [self._as_map(output.hidden_states[number]) for number in numbers]

    def _as_map(self, state: Tensor) -> Tensor:
        """A transformer's patch tokens, after its final norm."""
        if state.dim() == 4:
            return state
        final_norm = getattr(self.model, "layernorm", None) or getattr(self.model, "post_layernorm", None)
        if final_norm is not None and final_norm.normalized_shape == state.shape[-1:]:
            state = final_norm(state)
        return state[:, 1 + getattr(self.model.config, "num_register_tokens", 0) :].mT


def transformers_network(config: dict[str, Any]) -> nn.Module:
    """An untrained Hugging Face model from its stored config. This needs no network."""
    import transformers

    # A stored config is data. These two settings could have it fetch and run code.
    described = transformers.AutoConfig.for_model(**config)
    model = transformers.AutoModel.from_config(
        described, dtype=torch.float32, trust_remote_code=False, attn_implementation=None
    )
    return TransformersNetwork(model)


def load_transformers(name: str) -> tuple[nn.Module, dict[str, Any], Preprocessing, bool]:
    """A published model, its config, its preprocessing, and whether it saw ImageNet's labels."""
    import transformers

    try:
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        processor, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    except Exception as error:
        raise _unavailable(name, error) from error
    require("image_mean" in processor, f"'{name}' publishes no image preprocessing. Choose a vision model.")

    def side(key: str) -> int:
        value = processor[key]
        return int(value if isinstance(value, int) else value.get("shortest_edge") or value["height"])

    crops = "crop_size" in processor and processor.get("do_center_crop", True)
    size = side("crop_size" if crops else "size")
    preprocessing = Preprocessing(
        size,
        max(size, int(side("size") / (processor.get("crop_pct") or 1))),
        Image.Resampling(processor.get("resample", Image.Resampling.BICUBIC)).name.lower(),
        tuple(processor["image_mean"]),
        tuple(processor["image_std"]),
    )
    config = json.loads(model.config.to_json_string(use_diff=False))
    supervised = len(config.get("id2label") or ()) >= 1000 or any(m in name.lower() for m in _IMAGENET_LABELS)
    return TransformersNetwork(model), config, preprocessing, supervised
