"""The names of a Hugging Face model's weights in files of formats 1 and 2."""

import re

import torch
from torch import Tensor

Weights = dict[str, Tensor]

# Formats 1 and 2 hold the names that the model had in memory. Up to transformers 5.27 they differ in these ways.
_ATTENTION = (
    (r"attention\.q_proj", "attention.attention.query"),
    (r"attention\.k_proj", "attention.attention.key"),
    (r"attention\.v_proj", "attention.attention.value"),
    (r"attention\.o_proj", "attention.output.dense"),
)
_MLP = ((r"mlp\.fc1", "intermediate.dense"), (r"mlp\.fc2", "output.dense"))
_VIT = (
    *_ATTENTION,
    *_MLP,
    (r"^(layers\.\d+)\.relative_position_bias", r"\1.attention.attention.relative_position_bias"),
    (r"^shared_position_bias", "encoder.relative_position_bias"),
    (r"^layers\.", "encoder.layer."),
)
_RENAMED: dict[str, tuple[tuple[str, str], ...]] = {
    **dict.fromkeys(("vit", "deit", "beit", "ijepa", "vit_mae", "vit_msn"), _VIT),
    **dict.fromkeys(("dinov2", "dinov2_with_registers"), (*_ATTENTION, (r"mlp\.down_proj", "mlp.weights_out"))),
    **dict.fromkeys(("dinov3_vit", "dinov3_convnext"), ((r"^model\.", ""),)),
    "swin": (*_ATTENTION, *_MLP, (r"attention\.(attention|relative_position_bias)\.", "attention.self.")),
}


def published_names(kind: str, stored: Weights) -> Weights:
    """Rename the weights of a format 1 or 2 file to the published names. Names that are published already are kept."""
    weights = {}
    for name, value in stored.items():
        for pattern, replacement in _RENAMED.get(kind, ()):
            name = re.sub(pattern, replacement, name)
        weights[name] = value
    for gate in [name for name in weights if "mlp.gate_proj" in name and kind.startswith("dinov2")]:
        halves = weights.pop(gate), weights.pop(gate.replace("gate_proj", "up_proj"))
        weights[gate.replace("gate_proj", "weights_in")] = torch.cat(halves)
    return weights
