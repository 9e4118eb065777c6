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
        self.seen.index_fill_(0, ids, 1)

    def compute(self) -> Tensor:
        """Return the rows of all units that any process has seen, in order, on the CPU."""
        table = torch.cat([self.seen[:, None], self.total], 1).cpu()
        return (table[:, 1:] / table[:, :1])[table[:, 0] > 0]

    def collect(self) -> Tensor:
        """Return the table as ``compute`` does, and empty it."""
        table = self.compute().view(-1, self.total.shape[1])  # torchmetrics makes a scalar of a single value.
        self.reset()
        return table


class Columns:
    """Several outcomes of an evaluation, each ``[units, queries]``, gathered over all processes."""

    def __init__(self, units: int) -> None:
        self._units = units
        self._outcomes: Outcomes | None = None  # All columns side by side, so that they reach the host in one copy.

    def update(self, ids: Tensor, columns: list[Tensor]) -> None:
        """Record values of the shape ``[B]`` or ``[B, queries]`` for the units ``ids [B]``."""
        self._count, values = len(columns), torch.cat([column.reshape(len(ids), -1).float() for column in columns], 1)
        if self._outcomes is None:
            self._outcomes = Outcomes(self._units, values.shape[1]).to(values.device)
        self._outcomes.update(ids, values)

    def collect(self) -> tuple[Tensor, ...]:
        """Return the columns, on the CPU."""
        assert self._outcomes is not None
        return self._outcomes.collect().chunk(self._count, 1)
