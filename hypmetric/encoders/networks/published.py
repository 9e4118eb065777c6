"""Loading models from timm and Hugging Face, with the preprocessing that they were published with."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hypmetric.encoders.join_names import TIMM_SOURCES
from hypmetric.encoders.networks.processors import processors_steps
from hypmetric.encoders.networks.state_files import for_colour
from hypmetric.encoders.networks.weight_names import BUILDING, as_in_memory, as_published
from hypmetric.errors import InputError, first_line, reading, require, suggestion
from hypmetric.formats.older_weight_names import Weights
from hypmetric.images.preprocessing import Preprocessing
from hypmetric.runtime.console import log

# Parts of a model's name that mean it was trained with ImageNet's labels.
_IMAGENET_LABELS = ("in1k", "in12k", "in21k", "in22k", "imagenet")
_FITS = {"center": "crop", "squash": "squash", "border": "pad"}  # Our fit for each `crop_mode` of timm's.

# Keys that we add to a stored Hugging Face config, to say where the features are. A model that was stored without them
# keeps giving the features that its head was fitted to.
AVERAGED = "hypmetric_averages_patches"
SUMMARY = "hypmetric_summary"  # The output that holds the class token, where that is not among the last tokens.
LEADING = "hypmetric_leading_tokens"  # How many tokens stand before the patches.
_SPECIAL_TOKENS = ("cls_token", "class_embedding", "distillation_token", "register_tokens")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Turn any failure to load a model into an ``InputError``, with a remedy that suits the cause."""
    try:
        yield
    except Exception as error:
        remedy = "Choose another." if isinstance(error, InputError) else "Check its name and the network connection."
        raise InputError(f"Cannot load the encoder '{name}': {first_line(error)} {remedy}") from error


def current_timm_name(name: str) -> str | None:
    """Return timm's current name for a model, or ``None`` if timm has no such model.

    Under a deprecated name timm still loads the weights, but it does not describe their preprocessing.
    """
    import timm

    current: str = timm.models.get_deprecated_models().get(name) or name
    return current if timm.is_model(current) else None


def model_in_folder(folder: Path) -> str | None:
    """Return the encoder's name for a folder that timm or Hugging Face has saved a model in, with its config."""
    if not (folder / "config.json").is_file():
        return None
    with reading(folder / "config.json"):
        is_timms = "architecture" in json.loads((folder / "config.json").read_bytes())
    return f"local-dir:{folder}" if is_timms else str(folder.absolute())


def is_hugging_face(name: str) -> bool:
    """Return whether the name is that of a Hugging Face model or its folder. timm's names win over local folders."""
    if name.startswith(TIMM_SOURCES) or "/" in name:
        return not name.startswith(TIMM_SOURCES)
    if not Path(name).is_dir():
        return False
    is_timms = current_timm_name(name) is not None
    if is_timms and Path(name, "preprocessor_config.json").exists():
        log.warning("%s is taken to be timm's model. For the folder of that name, write ./%s", name, name)
    return not is_timms


def timm_network(name: str, options: dict[str, Any], pretrained: bool = False) -> nn.Module:
    """Build a timm model without its classifier.

    ``options`` holds the arguments for ``timm.create_model``, and perhaps two keys of ours. ``small_stem`` gives a
    ResNet the stem for 32 px images. ``architecture`` is the timm model behind a name from the Hub or a folder, which
    lets a stored encoder be rebuilt without those files.
    """
    import timm

    arguments = {key: value for key, value in options.items() if key not in ("small_stem", "architecture")}
    source = name if pretrained else options.get("architecture", name)
    with _loading(name):
        network: nn.Module = timm.create_model(source, pretrained=pretrained, num_classes=0, **arguments)
    if options.get("in_chans") == 1:
        first = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
        first.weight, first.in_channels = nn.Parameter(for_colour(first.weight.detach())), 3
    if options.get("small_stem"):
        stem = getattr(network, "conv1", None)
        if not isinstance(stem, nn.Conv2d) or not hasattr(network, "maxpool") or pretrained:
            raise InputError("encoder.small_stem is for timm ResNets that are trained from scratch.")
        network.conv1 = nn.Conv2d(3, stem.out_channels, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
    return network


def _timm_config(name: str) -> tuple[Any, dict[str, Any]]:
    """Return the model's ``PretrainedCfg``, or else timm's default one, and the options that rebuild the model."""
    import timm
    from timm.models._hub import load_model_config_from_hf, load_model_config_from_path

    if not name.startswith(TIMM_SOURCES):
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg(), {}
    source, _, place = name.partition(":")
    load: Any = load_model_config_from_path if source == "local-dir" else load_model_config_from_hf
    config, architecture, arguments = load(place)
    options = {key: value for key, value in arguments.items() if key != "num_classes"}
    channels = options.get("in_chans", config.get("input_size", [3])[0])
    require(channels in (1, 3), f"it takes images of {channels} channels, and ours are RGB or grey.")
    options |= {"in_chans": 1} if channels == 1 else {}
    options |= {"img_size": config["input_size"][-1]} if config.get("fixed_input_size") else {}
    return timm.models.resolve_pretrained_cfg(architecture, config), options | {"architecture": architecture}


def timm_description(name: str, known: list[str]) -> tuple[Preprocessing, bool, bool, dict[str, Any]]:
    """Describe a timm model without building it. ``known`` holds our own networks' names, for the error message.

    Returns:
        Its preprocessing, whether its input size is built in, whether it was trained with ImageNet's labels, and the
            options for ``timm_network``.
    """
    import timm

    if not name.startswith(TIMM_SOURCES) and not timm.is_model(name):
        hint = suggestion(name, [*known, *timm.list_models()])
        raise InputError(f"Unknown encoder '{name}'.{hint} Use {', '.join(known)} or a timm model.")
    with _loading(name):
        config, options = _timm_config(name)
    size, fit = config.input_size[-1], _FITS.get(config.crop_mode, "crop")
    resize = max(int(size / config.crop_pct), 0 if fit == "pad" else size)  # Only `pad` adds a margin.
    preprocessing = Preprocessing(size, resize, config.interpolation, tuple(config.mean), tuple(config.std), fit=fit)
    preprocessing = preprocessing.for_grey() if options.get("in_chans") == 1 else preprocessing
    supervised = any(mark in (config.tag or "") for mark in _IMAGENET_LABELS)
    return preprocessing, config.fixed_input_size, supervised, options


class TransformersNetwork(nn.Module):
    """A Hugging Face vision model that maps ``[B, 3, H, W]`` to features ``[B, n]``.

    The features are the model's pooled output if it has one. Otherwise they are its class token or, if ``averages`` is
    set, the mean of its patches.
    """

    # These defaults serve pickles of format 1, which lack the attributes.
    averages: bool = False
    summary: str | None = None
    leading: int | None = None

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.averages = getattr(model, "vision_model", model), getattr(model.config, AVERAGED, False)
        self.summary = getattr(model.config, SUMMARY, None)
        self.leading = getattr(model.config, LEADING, None)
        kind = self.model.config.model_type
        if kind in ("vit", "deit"):
            self.model.pooler = None  # Classifiers are published without it, so it would hold random weights.
        if kind == "vit_mae":
            self.model.config.mask_ratio = 0.0  # It hides random patches even in evaluation.
        # Only these kinds must be told to accept other image sizes. DINOv2 and convolutional models always do.
        resizes = kind.startswith(("vit", "deit", "beit", "clip", "siglip", "ijepa"))
        self.arguments = {"interpolate_pos_encoding": True} if resizes else {}

    def _load_from_state_dict(self, state_dict: Weights, prefix: str, *args: Any, **kwargs: Any) -> None:
        """Rename stored weights to the names that the installed ``transformers`` uses, before PyTorch loads them."""
        prefix = f"{prefix}model."
        stored = _taken(state_dict, prefix)
        if stored:
            state_dict |= {prefix + name: value for name, value in as_in_memory(self.model, stored).items()}

    def forward(self, pixels: Tensor) -> Tensor:
        return self.with_stages(pixels, [])[0]

    def _output(self, pixels: Tensor, stages: bool) -> Any:
        arguments: dict[str, Any] = dict(self.arguments)
        if self.model.config.model_type == "vit_mae":  # It orders the patches by this noise, so they stay in order.
            patches = (pixels.shape[-1] // self.model.config.patch_size) ** 2
            arguments["noise"] = torch.arange(patches, device=pixels.device).float().expand(pixels.shape[0], -1)
        return self.model(pixel_values=pixels, output_hidden_states=stages, **arguments)

    @torch.no_grad()
    def marks(self, size: int) -> dict[str, Any]:
        """Find where the model puts its summary of an image and its patches, by running it on a blank image.

        The result holds those of the keys ``SUMMARY``, ``AVERAGED`` and ``LEADING`` in which the model is unusual.
        """
        output, marks = self._output(torch.zeros(1, 3, size, size), False), dict[str, Any]()
        special = [value for name, value in self.model.named_parameters() if name.endswith(_SPECIAL_TOKENS)]
        leading = sum(value.numel() // value.shape[-1] for value in special)
        has_class_token = leading > 0 and output.last_hidden_state.dim() == 3
        if getattr(output, "cls_token_value", None) is not None:  # CvT returns its class token separately.
            marks[SUMMARY] = "cls_token_value"
        elif getattr(output, "pooler_output", None) is None and not has_class_token:
            marks[AVERAGED] = True
        if output.last_hidden_state.dim() == 3 and leading != self._usual_leading(AVERAGED in marks):
            marks[LEADING] = leading
        return marks

    def _usual_leading(self, averages: bool) -> int:
        """Return how many tokens usually precede the patches: the class token, if any, and the registers."""
        return (not averages) + int(getattr(self.model.config, "num_register_tokens", 0))

    def with_stages(self, pixels: Tensor, numbers: list[int]) -> tuple[Tensor, list[Tensor]]:
        """Return the features ``[B, n]``, and a map ``[B, C, ...]`` for each layer in ``numbers``, counted from 1."""
        output = self._output(pixels, bool(numbers))
        pooled, last = getattr(output, self.summary or "pooler_output", None), output.last_hidden_state
        if pooled is None:
            pooled = last.mean(1 if last.dim() == 3 else (2, 3)) if self.averages else last[:, 0]
        states = (output.hidden_states or self._watched_states(pixels)) if numbers else []
        return torch.flatten(pooled, 1), [self._as_map(states[number]) for number in numbers]

    def _watched_states(self, pixels: Tensor) -> list[Any]:
        """Collect the hidden states with hooks. Early versions of transformers 5 return none for CLIP and SigLIP."""
        states, layers = [], self.model.encoder.layers
        with ExitStack() as hooks:
            hooks.enter_context(layers[0].register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])))
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(lambda _, __, state: states.append(state)))
            self._output(pixels, False)
        return states

    def _as_map(self, state: Tensor) -> Tensor:
        """Turn a hidden state into a map ``[B, C, ...]``. Tokens get the final norm, and only the patches are kept."""
        if state.dim() == 4:
            return state
        final_norm = getattr(self.model, "layernorm", None) or getattr(self.model, "post_layernorm", None)
        if isinstance(final_norm, nn.LayerNorm) and final_norm.normalized_shape == state.shape[-1:]:
            state = final_norm(state)
        leading = self._usual_leading(self.averages) if self.leading is None else self.leading
        return state[:, leading:].transpose(1, 2)  # OpenVINO lacks `mT`.


def _taken(state: Weights, prefix: str) -> Weights:
    """Remove the entries under ``prefix`` from ``state``, and return them with the prefix stripped."""
    return {name.removeprefix(prefix): state.pop(name) for name in list(state) if name.startswith(prefix)}


def canonical_keys(module: nn.Module, state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """Return a module's state dict with the weights of every Hugging Face model in it under their published names.

    This is the form in which weights are stored. ``weight_names`` explains why.
    """
    state = dict(state_dict)
    for place, network in module.named_modules():
        if isinstance(network, TransformersNetwork):
            prefix = f"{place}.model.".removeprefix(".")
            published = as_published(network.model, _taken(state, prefix))
            state |= {prefix + name: published[name] for name in sorted(published)}
    return state


def transformers_network(config: dict[str, Any], blank: bool = False) -> nn.Module:
    """Build an untrained Hugging Face model from its stored config, offline.

    With ``blank``, the weights may be left uninitialised for the caller to load, which saves seconds.
    """
    import transformers

    def built() -> Any:
        # A stored config is data. These two settings could have it fetch and run code.
        safely = {"trust_remote_code": False, "attn_implementation": None}
        return transformers.AutoModel.from_config(described, dtype=torch.float32, **safely)

    with BUILDING:
        described = transformers.AutoConfig.for_model(**config)
        if blank and described.model_type == "siglip":  # Its text half is dropped, and would take seconds to build.
            described.text_config.update({"vocab_size": 1, "num_hidden_layers": 0})
        if blank:
            with torch.device("meta"):
                network = TransformersNetwork(built())
            if not list(network.buffers()):  # A file may lack the buffers, and only a real build fills them.
                return network.to_empty(device="cpu")
        return TransformersNetwork(built())


def load_whole(name: str) -> Any:
    """Load a Hugging Face model as it was published, with its text half if it has one."""
    import transformers

    with BUILDING:
        return transformers.AutoModel.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)


def load_transformers(name: str) -> tuple[nn.Module, dict[str, Any], Preprocessing, bool]:
    """Load a published model.

    Returns:
        The network, its config, its preprocessing, and whether it was trained with ImageNet's labels.
    """
    import transformers

    with _loading(name):
        model = load_whole(name)
        preprocessing = processors_steps(transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False))
        model.config.update(TransformersNetwork(model).marks(preprocessing.size))
    config = json.loads(model.config.to_json_string(use_diff=False))
    supervised = len(config.get("id2label") or ()) >= 1000 or any(m in name.lower() for m in _IMAGENET_LABELS)
    return TransformersNetwork(model), config, preprocessing, supervised
