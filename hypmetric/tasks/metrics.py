"""Collecting one row of outcomes for each episode or image."""

import torch
from torch import Tensor
from torchmetrics import Metric


class Outcomes(Metric):
    """A table ``[units, columns]`` filled by unit number, so that a unit scored twice counts once."""

    full_state_update = False
    total: Tensor
    seen: Tensor

    def __init__(self, units: int, columns: int) -> None:
        super().__init__()
        self.add_state("total", torch.zeros(units, columns), dist_reduce_fx="sum")
        self.add_state("seen", torch.zeros(units), dist_reduce_fx="sum")

    def update(self, ids: Tensor, values: Tensor) -> None:
        """Record the rows ``values [B, columns]`` of the units ``ids [B]``."""
        self.total[ids] = values.to(self.total.dtype)
        self.seen[ids] = 1

    def compute(self) -> Tensor:
        """The rows of all units seen by any process, in order."""
        return (self.total / self.seen[:, None])[self.seen > 0]

    def collect(self) -> Tensor:
        """``compute`` on the CPU, then ``reset``."""
        table = self.compute().cpu()
        self.reset()
        return table


class Columns:
    """Named outcomes of an evaluation, each ``[units, queries]``, gathered over all processes."""

    def __init__(self, units: int) -> None:
        self._units = units
        self._metrics: dict[str, Outcomes] = {}

    def update(self, ids: Tensor, columns: dict[str, Tensor]) -> None:
        """Record ``[B]`` or ``[B, queries]`` values for the units ``ids [B]``."""
        for name, values in columns.items():
            values = values.reshape(len(ids), -1)
            if name not in self._metrics:
                self._metrics[name] = Outcomes(self._units, values.shape[1]).to(values.device)
            self._metrics[name].update(ids, values)

    def collect(self) -> dict[str, Tensor]:
        """The tables, on the CPU."""
        return {name: metric.collect() for name, metric in self._metrics.items()}
