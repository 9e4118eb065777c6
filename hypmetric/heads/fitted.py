"""A module whose buffers take their shape from data."""

from typing import Any

import torch
from torch import nn


class Fitted(nn.Module):
    """Buffers start empty and are filled by fitting, or by loading a state dict of any size."""

    def __init__(self, *buffers: str) -> None:
        super().__init__()
        self._fitted = buffers
        for name in buffers:
            self.register_buffer(name, torch.empty(0))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name in self._fitted:
            if prefix + name in state_dict and getattr(self, name).shape != state_dict[prefix + name].shape:
                setattr(self, name, torch.empty_like(state_dict[prefix + name], device=getattr(self, name).device))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
