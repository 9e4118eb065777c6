"""From users' tensors to arrays."""

from typing import Any

import torch


def as_array(value: Any) -> Any:
    """A tensor on any device and of any precision, with or without a gradient, as an array. Anything else as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)  # NumPy has no bfloat16.
