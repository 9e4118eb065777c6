"""Models from timm and Hugging Face, with the preprocessing that they were published with."""

import json
from contextlib import nullcontext
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from hypmetric.encoders.join_names import TIMM_SOURCES
from hypmetric.errors import InputError, require, suggestion
from hypmetric.images import Preprocessing

# Parts of a model's name that mean it was trained with ImageNet's labels.
_IMAGENET_LABELS = ("in1k", "in12k", "in21k", "in22k", "imagenet")
_FITS = {"center": "crop", "squash": "squash", "border": "pad"}  # By timm's `crop_mode`.
AVERAGED = (
    "hypmetric_averages_patches"  # Our mark in a stored config. Models of format 1 lack it, and stay as they were.
)


def _unavailable(name: str, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"Cannot load the encoder '{name}': {cause} Check its name and the network connection.")


def timm_network(name: str, options: dict[str, Any], pretrained: bool = False) -> nn.Module:
    """A timm model without its classifier. ``options`` are its arguments, and perhaps ``small_stem``.

    One from the Hub or a folder also has its ``architecture`` there, by which it is rebuilt without them.
    """
    import timm

    arguments = {key: value for key, value in options.items() if key not in ("small_stem", "architecture")}
    source = name if pretrained else options.get("architecture", name)
    try:
        network: nn.Module = timm.create_model(source, pretrained=pretrained, num_classes=0, **arguments)
    except Exception as error:
        raise _unavailable(name, error) from error
    if options.get("small_stem"):
        stem = getattr(network, "conv1", None)
        if not isinstance(stem, nn.Conv2d) or not hasattr(network, "maxpool") or pretrained:
            raise InputError("encoder.small_stem is for timm ResNets that are trained from scratch.")
        network.conv1 = nn.Conv2d(3, stem.out_channels, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
    return network


def _timm_config(name: str, known: list[str]) -> tuple[Any, dict[str, Any]]:
    """The model's ``PretrainedCfg`` if it has one, and the options that rebuild it."""
    import timm
    from timm.models._hub import load_model_config_from_hf, load_model_config_from_path

    if not name.startswith(TIMM_SOURCES) and not timm.is_model(name):
        hint = suggestion(name, [*known, *timm.list_models()])
        raise InputError(f"Unknown encoder '{name}'.{hint} Use {', '.join(known)} or a timm model.")
    try:
        if not name.startswith(TIMM_SOURCES):
            return timm.get_pretrained_cfg(name), {}
        source, _, place = name.partition(":")
        load: Any = load_model_config_from_path if source == "local-dir" else load_model_config_from_hf
        config, architecture, arguments = load(place)
        options = {key: value for key, value in arguments.items() if key != "num_classes"}
        options |= {"img_size": config["input_size"][-1]} if config.get("fixed_input_size") else {}
        return timm.models.resolve_pretrained_cfg(architecture, config), options | {"architecture": architecture}
    except Exception as error:
        raise _unavailable(name, error) from error


def timm_description(name: str, known: list[str]) -> tuple[Preprocessing, bool, bool, dict[str, Any]]:
    """The model's preprocessing, whether its input size is built in, whether it saw ImageNet's labels, its options."""
    config, options = _timm_config(name, known)
    if config is None:
        return Preprocessing(224, 256), False, False, options
    size, fit = config.input_size[-1], _FITS.get(config.crop_mode, "crop")
    resize = max(int(size / config.crop_pct), 0 if fit == "pad" else size)  # Only `pad` adds a margin.
    preprocessing = Preprocessing(size, resize, config.interpolation, tuple(config.mean), tuple(config.std), fit=fit)
    supervised = any(mark in (config.tag or "") for mark in _IMAGENET_LABELS)
    return preprocessing, config.fixed_input_size, supervised, options


class TransformersNetwork(nn.Module):
    """A Hugging Face vision model as ``[B, 3, H, W]`` → ``[B, n]``.

    The features are its pooled output, or else its class token, or, where it ``averages``, the mean of its patches.
    """

    averages = False  # Pickles of the first release lack the attribute.

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.averages = getattr(model, "vision_model", model), getattr(model.config, AVERAGED, False)
        kind = self.model.config.model_type
        if kind in ("vit", "deit"):
            self.model.pooler = None  # Classifiers are published without it, so it would hold random weights.
        if kind == "vit_mae":
            self.model.config.mask_ratio = 0.0  # It hides random patches even in evaluation.
        # DINOv2 and the convolutional models adapt to any size unasked.
        resizes = kind.startswith(("vit", "deit", "beit", "clip", "siglip", "ijepa"))
        self.arguments = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, pixels: Tensor) -> Tensor:
        return self.with_stages(pixels, [])[0]

    def _output(self, pixels: Tensor, stages: bool) -> Any:
        arguments: dict[str, Any] = dict(self.arguments)
        if self.model.config.model_type == "vit_mae":  # It orders the patches by this noise, so they stay in order.
            patches = (pixels.shape[-1] // self.model.config.patch_size) ** 2
            arguments["noise"] = torch.arange(patches, device=pixels.device).float().expand(pixels.shape[0], -1)
        return self.model(pixel_values=pixels, output_hidden_states=stages, **arguments)

    @torch.no_grad()
    def lacks_summary(self, size: int) -> bool:
        """Whether it has neither a class token nor a pooled output, like I-JEPA."""
        if any("cls_token" in name or "class_embedding" in name for name, _ in self.model.named_parameters()):
            return False
        return getattr(self._output(torch.zeros(1, 3, size, size), False), "pooler_output", None) is None

    def with_stages(self, pixels: Tensor, numbers: list[int]) -> tuple[Tensor, list[Tensor]]:
        """The features, and the maps ``[B, C, ...]`` after some of the layers, counted from 1."""
        output = self._output(pixels, bool(numbers))
        pooled, last = getattr(output, "pooler_output", None), output.last_hidden_state
        if pooled is None:
            pooled = last.mean(1 if last.dim() == 3 else (2, 3)) if self.averages else last[:, 0]
        features = torch.flatten(pooled, 1)
        return features, [self._as_map(output.hidden_states[number]) for number in numbers]

    def _as_map(self, state: Tensor) -> Tensor:
        """A transformer's patch tokens, after its final norm."""
        if state.dim() == 4:
            return state
        final_norm = getattr(self.model, "layernorm", None) or getattr(self.model, "post_layernorm", None)
        if final_norm is not None and final_norm.normalized_shape == state.shape[-1:]:
            state = final_norm(state)
        return state[:, (not self.averages) + getattr(self.model.config, "num_register_tokens", 0) :].mT


def transformers_network(config: dict[str, Any], blank: bool = False) -> nn.Module:
    """An untrained Hugging Face model from its stored config. This needs no network.

    A ``blank`` one is for loading weights into. Drawing its own would take seconds.
    """
    import transformers
    from transformers.initialization import no_init_weights

    # A stored config is data. These two settings could have it fetch and run code.
    described = transformers.AutoConfig.for_model(**config)
    with no_init_weights() if blank else nullcontext():
        model = transformers.AutoModel.from_config(
            described, dtype=torch.float32, trust_remote_code=False, attn_implementation=None
        )
    if blank and dict(model.named_buffers()).keys() - model.state_dict().keys():
        model.init_weights()  # No file holds these buffers, and this may be what fills them.
    return TransformersNetwork(model)


def _processors_steps(processor: dict[str, Any]) -> Preprocessing:
    """What a Hugging Face image processor does, from its settings."""

    def side(sizes: dict[str, Any]) -> int:
        return int(sizes.get("shortest_edge") or sizes.get("height") or sizes["longest_edge"])

    sizes = processor["size"]
    fit = "crop" if sizes.get("shortest_edge") else "squash" if sizes.get("height") else "pad"
    size = resize = side(sizes)
    if processor.get("do_center_crop") and processor.get("crop_size"):
        size = side(processor["crop_size"])
    if processor.get("crop_pct") and size >= 384 and "ConvNext" in processor["image_processor_type"]:
        fit = "squash"  # ConvNeXt's rule for large images.
    elif processor.get("crop_pct"):
        resize = int(resize / processor["crop_pct"])
    normalizes = processor.get("do_normalize") and processor.get("image_mean")
    mean, std = (processor["image_mean"], processor["image_std"]) if normalizes else ((0.0,) * 3, (1.0,) * 3)
    method = Image.Resampling(processor.get("resample", Image.Resampling.BICUBIC)).name.lower()
    order = "bgr" if processor.get("do_flip_channel_order") else "rgb"
    return Preprocessing(size, max(size, resize), method, tuple(mean), tuple(std), order, fit)


def load_transformers(name: str) -> tuple[nn.Module, dict[str, Any], Preprocessing, bool]:
    """A published model, its config, its preprocessing, and whether it saw ImageNet's labels."""
    import transformers

    try:
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        # The processor's class supplies what its file leaves unsaid, such as whether a size is a square.
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
        require(bool(processor.get("size")), f"'{name}' publishes no input size. Choose another vision model.")
        preprocessing = _processors_steps(processor)
        if TransformersNetwork(model).lacks_summary(preprocessing.size):
            setattr(model.config, AVERAGED, True)
    except Exception as error:
        raise _unavailable(name, error) from error
    config = json.loads(model.config.to_json_string(use_diff=False))
    supervised = len(config.get("id2label") or ()) >= 1000 or any(m in name.lower() for m in _IMAGENET_LABELS)
    return TransformersNetwork(model), config, preprocessing, supervised
