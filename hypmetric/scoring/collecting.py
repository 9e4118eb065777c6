"""Collecting the outcomes of each episode or image, over all batches and processes."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class Outcomes(Metric):
    """Several kinds of outcome for each unit, which is an episode or an image. A unit scored twice counts once."""

    full_state_update = False
    rows: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("rows", [], dist_reduce_fx="cat")  # An id and all kinds side by side, to reach the host at once.

    def update(self, ids: Tensor, kinds: list[Tensor]) -> None:
        """Record the outcomes of the units ``ids [B]``. All kinds have one shape, ``[B]`` or ``[B, values]``."""
        self._kinds = len(kinds)
        values = torch.cat([kind.reshape(len(ids), -1).float() for kind in kinds], 1)
        bits = values.view(torch.int32)  # The table holds integers, because floats would round large ids.
        self.rows.append(torch.cat([ids[:, None].int(), bits], 1))

    def compute(self) -> Tensor:
        """Return the mean row of each unit that any process has seen, in the order of their ids, on the CPU."""
        table = dim_zero_cat(self.rows).cpu()
        ids, rows = table[:, 0], table[:, 1:].view(torch.float32)
        _, unit, counts = ids.unique(return_inverse=True, return_counts=True)
        means: Tensor = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, unit, rows) / counts[:, None]
        return means

    def collect(self) -> tuple[Tensor, ...]:
        """Return each kind of outcome as ``[units, values]``, and start afresh."""
        table: Tensor = torch.atleast_2d(self.compute())  # torchmetrics makes a scalar of a single value.
        self.reset()
        return table.chunk(self._kinds, 1)
