"""A finished classifier: encoder, preparation, prototypes, head and class names in one module."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from hypmetric import checkpoints
from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError
from hypmetric.heads.base import Head, Scores
from hypmetric.heads.build import build_head
from hypmetric.heads.mining import ambiguity
from hypmetric.heads.settings import ModelSettings
from hypmetric.images import UnreadableImage, load_image, to_rgb

PAIRS = 2**23  # Queries × classes scored at once.


@dataclass(frozen=True)
class Calibration:
    """What was learned from held-out examples.

    Attributes:
        method: The head in use, in words.
        accuracy: The held-out accuracy from 0 to 1, or ``None`` if nothing could be held out.
        held_out: How many examples that rests on.
        sharpness: The factor on the head's logits.
        review_threshold: A query is flagged as hard when its ambiguity is above this.
    """

    method: str
    accuracy: float | None = None
    held_out: int = 0
    sharpness: float = 1.0
    review_threshold: float = 0.9


class Predictor(nn.Module):
    """Features ``[B, n]`` → probabilities ``[B, P]`` and hard flags ``[B]``."""

    def __init__(
        self,
        encoder: Encoder | None,
        head: Head,
        settings: ModelSettings,
        dim: int,
        classes: list[Any],
        calibration: Calibration,
    ) -> None:
        super().__init__()
        self.encoder, self.head, self.settings = encoder, head, settings
        self.dim, self.classes, self.calibration = dim, classes, calibration
        self.requires_grad_(False).eval()

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.answer(self.head.classify(self.head.preparation(features)))

    def answer(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """The head's scores as probabilities and hard flags."""
        probabilities = (self.calibration.sharpness * scores.logits).softmax(-1)
        if scores.fixed is None:  # A rival head has no distances, so the odds of its two best stand in.
            best = probabilities.topk(2).values
            return probabilities, best[..., 1] > best[..., 0] / 2
        return probabilities, ambiguity(scores.fixed) > self.calibration.review_threshold

    def top(self, features: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The best probabilities and classes ``[N, count]`` and the hard flags ``[N]``, in bounded memory."""
        parts, chunks = [], features.split(max(PAIRS // len(self.classes), 1))
        for scores in self.head.classify_chunks(map(self.head.preparation, chunks)):
            probabilities, hard = self.answer(scores)
            parts.append((*probabilities.topk(count), hard))
        values, indices, flags = map(torch.cat, zip(*parts, strict=True))
        return values, indices, flags

    def stored(self) -> dict[str, Any]:
        """The classifier as tensors and plain values."""
        return {
            "encoder": None if self.encoder is None else self.encoder.stored(),
            "head": self.head.state_dict(),
            "settings": asdict(self.settings),
            "dim": self.dim,
            "classes": self.classes,
            "calibration": asdict(self.calibration),
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """The inverse of ``stored``."""
        settings = ModelSettings(**stored["settings"])
        with torch.random.fork_rng(devices=[]):  # Loading should not disturb the caller's random numbers.
            head = build_head(settings, stored["dim"], len(stored["classes"]))
            encoder = None if stored["encoder"] is None else Encoder.from_stored(stored["encoder"])
        head.load_state_dict(stored["head"])
        return cls(encoder, head, settings, stored["dim"], stored["classes"], Calibration(**stored["calibration"]))

    @classmethod
    def load(cls, path: Path) -> Self:
        """A saved classifier, or the head of a run (its folder or a checkpoint).

        A run on episodes has no classes of its own, so its ``classes`` are empty.
        """
        stored = checkpoints.load(checkpoints.in_run_folder(path), "checkpoint", "classifier")
        if stored["kind"] == "classifier":
            return cls.from_stored(stored)
        from hypmetric.tasks.kinds import restore_task

        with torch.random.fork_rng(devices=[]):
            task = restore_task(stored)
        settings = task.settings
        if settings.head == "adaptive":  # Pin what validation chose, since the controls are left behind.
            chosen = task.tuned["hyperbolic"]["options"]
            settings = replace(settings, base_curvature=chosen["curvature"], restore_radius=chosen["restore_radius"])
        encoder = None if task.provenance["on_features"] else task.encoder
        classes = task.classes if task.stores_classes else []
        method = f"the {settings.head} head of the run {task.provenance['config']['experiment']}"
        return cls(encoder, task.head, settings, task.dim, classes, Calibration(method))


def _as_image(item: Any, at_least: int) -> Image.Image:
    if isinstance(item, str | PathLike):
        return load_image(Path(item), at_least=at_least)
    if isinstance(item, Image.Image):
        return to_rgb(item)
    array = np.asarray(item)
    if array.ndim == 3 and array.shape[-1] not in (1, 3, 4) and len(array) in (1, 3, 4):
        array = array.transpose(1, 2, 0)  # PyTorch's channels first.
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image array must be uint8 of shape (H, W) or (H, W, 3), not {array.dtype} {array.shape}.")
    return to_rgb(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))


@torch.no_grad()
def encode_images(
    encoder: Encoder, images: Iterable[Any], skip: Callable[[Any, UnreadableImage], None] | None = None
) -> Tensor:
    """Paths, PIL images or uint8 arrays → features ``[N, n]`` on the CPU, encoded on a GPU if there is one.

    With ``skip``, an unreadable image is handed to it and gets no row.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    fast, preprocessing = encoder.accelerated().to(device), encoder.spec.preprocessing

    def pixels() -> Iterable[Tensor]:
        for item in images:
            try:
                yield preprocessing.pixels(_as_image(item, preprocessing.resize)).permute(1, 2, 0)
            except UnreadableImage as error:
                if skip is None:
                    raise
                skip(item, error)

    stream, features = iter(pixels()), [torch.empty(0, encoder.dim)]
    while batch := list(islice(stream, 16)):
        features.append(fast(torch.stack(batch).permute(0, 3, 1, 2).to(device)).cpu())
    return torch.cat(features)
