"""The matrix product that takes most of a head's time."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

LARGE = 2**23  # Multiplications. Below this, changing kernels costs more than it saves.


def eager_on_cpu(x: Tensor) -> bool:
    """Whether we may branch on the tensor's values: no device waits for it, and no graph is being traced."""
    return type(x) is Tensor and x.device.type == "cpu" and not torch.compiler.is_compiling()


class _OnOneDNN(torch.autograd.Function):
    """``x [Q, n]`` times ``y [P, n]`` transposed. oneDNN's own backward pass could not be differentiated again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, y)
        return linear(x.contiguous().to_mkldnn(), y.contiguous(), bias).to_dense()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, y), (gradient,), wanted = ctx.saved_tensors, gradients, ctx.needs_input_grad
        with torch.autocast("cpu", enabled=False):
            return (
                inner_products(gradient, y.mT) if wanted[0] else None,
                inner_products(gradient.mT, x.mT) if wanted[1] else None,
                gradient.sum(0) if wanted[2] else None,
            )


def inner_products(x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ y.mT + bias``: ``[..., Q, n]`` and ``[..., P, n]`` → ``[..., Q, P]``.

    Large float32 products go to oneDNN. PyTorch would give them to MKL, which runs at under half that speed on
    recent AMD processors.
    """
    if y.dim() > 2:
        return x @ y.mT if bias is None else x @ y.mT + bias
    plain = eager_on_cpu(x) and not torch.is_autocast_enabled("cpu") and not torch._C._are_functorch_transforms_active()
    if plain and x.dtype == torch.float32 and x.numel() * len(y) >= LARGE and torch.backends.mkldnn.is_available():
        rows: Tensor = _OnOneDNN.apply(x.reshape(-1, x.shape[-1]), y, bias)
        return rows.view(*x.shape[:-1], len(y))
    return linear(x, y, bias)
