"""The matrix product in which a head spends most of its time, on the faster of PyTorch's two CPU kernels."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from hypmetric.runtime.devices import has_bfloat16

LARGE = 2**23  # With fewer multiplications than this, changing kernels costs more than it saves.


def eager_on_cpu(x: Tensor) -> bool:
    """Return whether code may branch on this tensor's values, because it is on the CPU and no graph is being traced."""
    traced = torch.compiler.is_compiling() or torch._C._is_tracing() or torch._C._are_functorch_transforms_active()
    return type(x) is Tensor and x.device.type == "cpu" and not traced


@cache
def _onednn_is_faster() -> bool:
    """Return whether oneDNN multiplies matrices faster than PyTorch's default on this processor.

    The default is Intel's MKL, which runs at under half of oneDNN's speed on recent AMD processors. On Intel's own the
    two are level, so oneDNN's copies would be wasted. Older versions of PyTorch do not name the processor, and get
    oneDNN.
    """
    processor = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
    return bool(torch.backends.mkldnn.is_available()) and "Intel" not in processor


class _OnOneDNN(torch.autograd.Function):
    """Computes ``x @ y.mT + bias`` on oneDNN, for ``x [Q, n]`` and ``y [P, n]``.

    The backward pass is written out because oneDNN's own cannot be differentiated a second time.
    """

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
    """Return ``x @ y.mT + bias``, ``[..., Q, P]``, for ``x [..., Q, n]`` and ``y [..., P, n]``."""
    if y.dim() > 2:
        return x @ y.mT if bias is None else x @ y.mT + bias
    plain = eager_on_cpu(x) and not torch.is_autocast_enabled("cpu")
    if plain and x.dtype == torch.float32 and x.numel() * len(y) >= LARGE and _onednn_is_faster():
        rows: Tensor = _OnOneDNN.apply(x.reshape(-1, x.shape[-1]), y, bias)
        return rows.view(*x.shape[:-1], len(y))
    return linear(x, y, bias)


def coarse_products(x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return ``inner_products`` for ``y [P, n]``, in bfloat16 if they are large and the processor has that.

    It is for training, where dropout or the draw of the data adds far more noise than this rounding does.
    """
    if not (eager_on_cpu(x) and x.dtype == torch.float32 and x.numel() * len(y) >= LARGE and has_bfloat16(x.device)):
        return inner_products(x, y, bias)
    return linear(x.bfloat16(), y.bfloat16(), None if bias is None else bias.bfloat16()).float()
