"""The hashes that stored files hold. Changing one would make every older file seem to be of other inputs."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from hypmetric.files.storage import digest


def weights_digest(values: Iterable[object]) -> str:
    """Return a hash of the tensors among the values of a state dict, in order."""
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    return digest(*(t.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data for t in tensors))


def validation_key(inputs: str, episodic: bool, data: Mapping[str, Any], seed: int) -> str:
    """Hash what decides the validation data: the hash of images and encoder, and how episodes are drawn."""
    episodes = [seed, *(data[name] for name in ("ways", "shots", "queries", "val_episodes"))]
    episodes += [data["imbalance"]] if data.get("imbalance") else []
    return digest(inputs, episodes if episodic else None)
