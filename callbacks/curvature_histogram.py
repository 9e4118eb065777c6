"""The histogram of the curvatures that a head gives its pairs (Eq. 7 of the paper)."""

from typing import Any

import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger
from torch import Tensor

from hypmetric.callbacks.counting import CountingCallback


class CurvatureHistogram(CountingCallback):
    """Logs a histogram of the hard pairs' curvatures once an epoch.

    W&B gets a histogram ``<stage>/curvature``. Other loggers get the counts, as ``<stage>/curvature_bin_00`` and
    onwards. The edges are fixed, so that epochs can be compared and a constant curvature still gives a valid histogram.
    The outermost bins also take whatever lies beyond them.

    A task brings one to its Trainer, and an instance of yours replaces that. In a module of your own, return the tensor
    ``curvature`` from each step.

    ```python
    trainer = lightning.Trainer(callbacks=[hypmetric.callbacks.CurvatureHistogram(bins=50)])
    ```

    Args:
        low: The lower edge of the first bin. By default the least curvature that the head can give, or else 0.
        high: The upper edge of the last bin. By default the greatest, or else 1.
        bins: The number of bins, which are of equal width.
    """

    def __init__(self, low: float | None = None, high: float | None = None, bins: int = 20) -> None:
        super().__init__()
        self.low, self.high, self.bins = low, high, bins
        self._of_head: tuple[float, float] | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        """The outermost edges."""
        low, high = self._of_head or (0.0, 1.0)
        return low if self.low is None else self.low, high if self.high is None else self.high

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._of_head = None

    def count(self, outputs: dict[str, Any]) -> Tensor | None:
        if "curvature" not in outputs:
            return None
        self._of_head = self._of_head or outputs.get("curvature_bounds")
        (low, high), curvature = self.bounds, outputs["curvature"].flatten()  # NaN marks a pair that mining skipped.
        position = (curvature.nan_to_num() - low) * (self.bins / (high - low))
        index = position.long().clamp(0, self.bins - 1)  # The upper edge belongs to the last bin.
        counts: Tensor = index.new_zeros(self.bins).scatter_add_(0, index, torch.isfinite(curvature).long())
        return counts

    def report(self, trainer: Trainer, stage: str, totals: list[float]) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                import wandb

                edges = np.linspace(*self.bounds, self.bins + 1)
                histogram = wandb.Histogram(np_histogram=(np.array(totals), edges))
                logger.log_metrics({f"{stage}/curvature": histogram}, trainer.global_step)  # type: ignore[dict-item]
            else:
                counts = {f"{stage}/curvature_bin_{number:02d}": count for number, count in enumerate(totals)}
                logger.log_metrics(counts, trainer.global_step)
