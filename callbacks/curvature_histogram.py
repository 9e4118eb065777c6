"""The histogram of the curvatures that a head gives its pairs (Eq. 7 of the paper)."""

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger
from torch import Tensor

from hypmetric.callbacks.counting import CountingCallback


class CurvatureHistogram(CountingCallback):
    """Logs a histogram of the hard pairs' curvatures once an epoch.

    W&B gets a histogram ``<stage>/curvature``. Other loggers get the counts, as ``<stage>/curvature_bin_00`` and
    onwards. The edges are fixed, so that epochs can be compared and a constant curvature still gives a valid histogram.
    It reads the tensor ``curvature`` from the dictionary that a step returns, which for a task is the head's
    ``Scores.curvature``.

    ```python
    trainer = lightning.Trainer(callbacks=[hypmetric.callbacks.CurvatureHistogram()])
    ```

    Args:
        low: The lower edge of the first bin.
        high: The upper edge of the last bin.
        bins: The number of bins, which are of equal width.
    """

    def __init__(self, low: float = 0.0, high: float = 1.0, bins: int = 20) -> None:
        super().__init__()
        self.low, self.high, self.bins = low, high, bins

    def count(self, outputs: dict[str, Tensor]) -> Tensor | None:
        if "curvature" not in outputs:
            return None
        curvature = outputs["curvature"].flatten()  # NaN marks a pair that mining skipped.
        position = (curvature.nan_to_num() - self.low) * (self.bins / (self.high - self.low))
        index = position.long().clamp(0, self.bins - 1)  # The upper edge belongs to the last bin.
        return index.new_zeros(self.bins).scatter_add_(0, index, torch.isfinite(curvature).long())

    def report(self, trainer: Trainer, stage: str, totals: list[float]) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                import wandb

                edges = np.linspace(self.low, self.high, self.bins + 1)
                histogram = wandb.Histogram(np_histogram=(np.array(totals), edges))
                logger.log_metrics({f"{stage}/curvature": histogram}, trainer.global_step)  # type: ignore[dict-item]
            else:
                counts = {f"{stage}/curvature_bin_{number:02d}": count for number, count in enumerate(totals)}
                logger.log_metrics(counts, trainer.global_step)
