"""A finished classifier: encoder, preparation, prototypes, head and class names in one module."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from hypmetric.encoders.encoder import Encoder
from hypmetric.files import checkpoints
from hypmetric.files.task_format import stored_task
from hypmetric.heads.base import Head, Scores
from hypmetric.heads.build import build_head, stored_head
from hypmetric.heads.mining import ambiguity
from hypmetric.heads.settings import ModelSettings
from hypmetric.randomness import seeded

PAIRS = 2**23  # Queries × classes scored at once.


@dataclass(frozen=True)
class Calibration:
    """What was learned from held-out examples.

    Attributes:
        method: The head in use, in words.
        accuracy: The held-out accuracy from 0 to 1, or ``None`` if nothing could be held out.
        held_out: How many examples that rests on.
        sharpness: The factor on the head's logits.
        review_threshold: A query is flagged for review when its ambiguity is above this.
    """

    method: str
    accuracy: float | None = None
    held_out: int = 0
    sharpness: float = 1.0
    review_threshold: float = 0.9


class Predictor(nn.Module):
    """Features ``[B, n]`` → probabilities ``[B, P]`` and review flags ``[B]``."""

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
        """The head's scores as probabilities and review flags."""
        probabilities = (self.calibration.sharpness * scores.logits).softmax(-1)
        if scores.fixed is None:  # The head has no distances, so the odds of its two best stand in.
            best = probabilities.topk(2).values
            return probabilities, best[..., 1] > best[..., 0] / 2
        return probabilities, ambiguity(scores.fixed) > self.calibration.review_threshold

    def top(self, features: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The best probabilities and classes ``[N, count]`` and the review flags ``[N]``, in bounded memory."""
        parts, score = [], self.head.scorer()
        for chunk in features.split(max(PAIRS // len(self.classes), 1)):
            probabilities, review = self.answer(score(self.head.preparation(chunk)))
            parts.append((*probabilities.topk(count), review))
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
    def from_stored(cls, stored: dict[str, Any], trust_code: bool = False, encoder: object = None) -> Self:
        """The inverse of ``stored``. The user's own code must be trusted, or their ``encoder`` named again."""
        settings = ModelSettings(**stored["settings"])
        with seeded(0):
            head = build_head(settings, stored["dim"], len(stored["classes"]), stored_head(settings, None, trust_code))
        head.load_state_dict(stored["head"])
        rebuilt = stored["encoder"] and Encoder.from_stored(stored["encoder"], encoder, trust_code)
        return cls(rebuilt, head, settings, stored["dim"], stored["classes"], Calibration(**stored["calibration"]))

    @classmethod
    def load(cls, path: Path, trust_code: bool = False) -> Self:
        """A saved classifier, or the head of a run (its folder or a checkpoint).

        A run on episodes has no classes of its own, so its ``classes`` are empty.
        """
        stored = checkpoints.load(checkpoints.in_run_folder(path), "checkpoint", "classifier")
        return cls.from_stored(stored if stored["kind"] == "classifier" else _as_classifier(stored), trust_code)


def _as_classifier(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """A task's checkpoint in the form of ``Predictor.stored``."""
    task = stored_task(checkpoint)

    def weights(prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): v for key, v in checkpoint["state_dict"].items() if key.startswith(prefix)}

    chosen = {"base_curvature": task.choices["curvature"], "restore_radius": task.choices["restore_radius"]}
    run = task.provenance.get("config", {}).get("experiment")
    method = f"the {task.settings['head']} head of {f'the run {run}' if run else 'a checkpoint'}"
    return {
        "encoder": None if task.on_features else {"spec": task.encoder, "weights": weights("encoder.network.")},
        "head": weights("head."),
        "settings": task.settings | chosen,
        "dim": task.dim,
        "classes": task.classes if task.kind == "classification" else [],
        "calibration": {"method": method},
    }
