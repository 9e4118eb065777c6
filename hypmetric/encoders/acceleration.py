"""Making a frozen encoder faster."""

import copy

import torch
from torch import nn

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.joined import JoinedNetwork
from hypmetric.encoders.networks.winograd import WinogradConv
from hypmetric.heads.generators import Linear


def accelerated(encoder: Encoder) -> Encoder:
    """Return a copy that gives the same features faster, up to rounding, and is not meant to be stored.

    BatchNorm is folded into the convolutions, some layers get faster kernels, and the weights are laid out channels
    last.
    """
    fast = copy.deepcopy(encoder)
    if encoder.spec.library == "own":  # A user's code may not survive tracing or a change of layout.
        return fast
    if isinstance(fast.network, JoinedNetwork):
        for part in fast.network.parts:
            part.stages = _fold_batch_norm(part.get_submodule("stages"))
        for layer in fast.modules():
            # These take most of a transformer's time, and oneDNN halves it on AMD processors.
            if type(layer) is nn.Linear:
                layer.__class__ = Linear
    else:
        fast.network = _fold_batch_norm(fast.network)
    for layer in filter(WinogradConv.suits, fast.modules()):
        layer.__class__ = WinogradConv
    for parameter in fast.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return fast.requires_grad_(False)


def _fold_batch_norm(network: nn.Module) -> nn.Module:
    """Fold each BatchNorm into the convolution before it. A network that does not allow this is returned as it is."""
    if not any(type(module) is nn.BatchNorm2d for module in network.modules()):
        return network
    from torch.fx.experimental.optimization import fuse

    try:
        traced = torch.fx.symbolic_trace(network)
        calls = [traced.get_submodule(node.target) for node in traced.graph.nodes if node.op == "call_module"]
        convolutions = [layer for layer in calls if isinstance(layer, nn.Conv2d)]
        # A convolution that runs twice would have a BatchNorm folded into it twice.
        if len(set(convolutions)) < len(convolutions):
            return network
        return fuse(traced, no_trace=True)
    except Exception:  # Tracing fails in many ways on data-dependent code. The unfolded network is only slower.
        return network
