"""The matrix product that takes most of a head's time."""

import torch
from torch import Tensor
from torch.nn.functional import linear

LARGE = 2**23  # Multiplications. Below this, changing kernels costs more than it saves.


def eager_on_cpu(x: Tensor) -> bool:
    """Whether we may branch on the tensor's values: no device waits for it, and no graph is being traced."""
    return type(x) is Tensor and x.device.type == "cpu" and not torch.compiler.is_compiling()


def inner_products(x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ y.mT + bias``: ``[..., Q, n]`` and ``[..., P, n]`` → ``[..., Q, P]``.

    Large float32 products that need no gradient go to oneDNN. PyTorch would give them to MKL, which runs at
    under half that speed on recent AMD processors.
    """
    if y.dim() > 2:
        return x @ y.mT if bias is None else x @ y.mT + bias
    plain = eager_on_cpu(x) and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    if plain and x.dtype == torch.float32 and x.numel() * len(y) >= LARGE and torch.backends.mkldnn.is_available():
        rows = linear(x.reshape(-1, x.shape[-1]).to_mkldnn(), y.contiguous(), bias).to_dense()
        return rows.view(*x.shape[:-1], len(y))
    return linear(x, y, bias)
