"""The share of queries that mining calls hard (Eq. 8 of the paper), and the accuracy on those and on the others."""

import torch
from lightning import Trainer
from torch import Tensor

from hypmetric.callbacks.counting import CountingCallback
from hypmetric.callbacks.metrics import log_figures, log_now


class HardPairRatio(CountingCallback):
    """Logs the share of hard queries as ``<stage>/hard_ratio``, from 0 to 1, once an epoch.

    That is the share which the present threshold calls hard, even while training adapts every query. A hard query is
    paired with every prototype, so it is also the share of hard pairs. ``<stage>/easy_accuracy`` and
    ``<stage>/hard_accuracy`` are in percent, and are left out if there is no such query.

    A task brings one to its Trainer. In a module of your own, return the masks ``hard`` and ``correct`` from each step:

    ```python
    trainer = lightning.Trainer(callbacks=[hypmetric.callbacks.HardPairRatio()])
    ```
    """

    def count(self, outputs: dict[str, Tensor]) -> Tensor | None:
        """Return the numbers of hard and of easy queries, and then of the correct ones among each, if that is known."""
        if "hard" not in outputs:
            return None
        hard = outputs["hard"].bool()
        counted = outputs.get("counted", True)  # Uneven episodes are padded with queries that do not count.
        masks = [hard & counted, ~hard & counted]
        if "correct" in outputs:
            masks += [mask & outputs["correct"] for mask in masks]
        return torch.stack([mask.sum() for mask in masks])

    def report(self, trainer: Trainer, stage: str, totals: list[float]) -> None:
        hard, easy, *correct = totals
        figures = {"hard_ratio": hard / (hard + easy)}
        for kind, queries, right in zip(("hard", "easy"), (hard, easy), correct, strict=False):
            if queries:
                figures[f"{kind}_accuracy"] = 100 * right / queries
        log_figures(trainer.lightning_module, stage, figures, to_loggers=stage != "train")
        if stage == "train":  # Lightning would pass them on only after the epoch's checkpoint has been written.
            log_now(trainer, {f"train/{name}": value for name, value in figures.items()})
