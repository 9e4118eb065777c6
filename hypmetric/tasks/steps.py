"""What every training loop here does alike, whether it trains a head or an encoder."""

import math

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from hypmetric.errors import require


def reseed(module: LightningModule, seed: int) -> None:
    """Restart the random numbers at the start of an epoch, so that a resumed run repeats them exactly."""
    sequence = np.random.SeedSequence([seed, module.current_epoch, module.global_rank])
    torch.manual_seed(int(sequence.generate_state(1)[0]))


class LossWatch:
    """Logs the training loss, and stops the training if it has become NaN or infinite.

    Reading a loss makes the host wait for the device. So the losses are added up there, and their mean is read once in
    ``every`` steps. Any NaN among them stays in the sum. Call ``look`` too before weights are validated or stored.
    """

    def __init__(self, rate_flag: str, every: int) -> None:
        self.rate_flag, self.every = rate_flag, every
        self._losses: list[Tensor] = []

    def watched(self, module: LightningModule, loss: Tensor) -> Tensor:
        """Take note of a step's loss, and return it."""
        self._losses.append(loss.detach())
        if (module.global_step + 1) % self.every == 0:
            module.log("train/loss", torch.tensor(self.look(module)), prog_bar=True, batch_size=1)
        return loss

    def look(self, module: LightningModule) -> float | None:
        """Return the mean of the losses that have not been read yet, or raise an error if it is not finite."""
        losses, self._losses = self._losses, []
        if not losses:
            return None
        mean = float(module.trainer.strategy.reduce(torch.stack(losses).mean()))  # All processes stop together.
        when = f"{'at' if len(losses) == 1 else 'by'} step {module.global_step} (epoch {module.current_epoch})"
        require(math.isfinite(mean), f"The loss became {mean} {when}. Lower {self.rate_flag}.")
        return mean


def require_finite_weights(module: LightningModule, rate_flag: str) -> None:
    """Refuse to store broken weights. The last step can break them although its loss was finite."""
    finite = [tensor.isfinite().all() for tensor in (*module.parameters(), *module.buffers())]
    when = f"by step {module.global_step} (epoch {module.current_epoch})"
    require(bool(torch.stack(finite).all()), f"The weights became NaN or infinite {when}. Lower {rate_flag}.")
