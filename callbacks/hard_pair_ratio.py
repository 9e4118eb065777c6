"""The share of queries that mining calls hard (Eq. 8 of the paper)."""

import torch
from lightning import Trainer
from torch import Tensor

from hypmetric.callbacks.counting import CountingCallback, log_now


class HardPairRatio(CountingCallback):
    """Logs the share of hard queries as ``<stage>/hard_ratio``, from 0 to 1, once an epoch.

    A hard query is paired with every prototype, so this is also the share of hard pairs. It reads the tensor
    ``hard`` from the dictionary that a step returns, which for a task is the head's ``Scores.hard``.

    ```python
    trainer = lightning.Trainer(callbacks=[hypmetric.callbacks.HardPairRatio()])
    ```
    """

    def count(self, outputs: dict[str, Tensor]) -> Tensor | None:
        hard = outputs.get("hard")
        return None if hard is None else torch.stack([hard.sum(), torch.ones_like(hard).sum()])

    def report(self, trainer: Trainer, stage: str, totals: list[float]) -> None:
        name, ratio = f"{stage}/hard_ratio", totals[0] / totals[1]
        trainer.lightning_module.log(name, ratio, sync_dist=True, logger=stage != "train")
        if stage == "train":  # Lightning would pass it on only after the epoch's checkpoint has been written.
            log_now(trainer, {name: ratio})
