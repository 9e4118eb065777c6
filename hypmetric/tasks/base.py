"""What all three LightningModules do alike."""

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from hypmetric.errors import InputError


class Reproducible(LightningModule):
    """A module whose randomness restarts with each epoch, so that a resumed run repeats it exactly."""

    seed: int
    learning_rate_flag: str

    def on_train_epoch_start(self) -> None:
        sequence = np.random.SeedSequence([self.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    def finite(self, loss: Tensor) -> Tensor:
        """Log the loss, or stop before it can reach the weights if it is NaN or infinite."""
        mean = self.trainer.strategy.reduce(loss.detach().clone())  # All processes stop together.
        if not torch.isfinite(mean):
            raise InputError(
                f"The loss became {float(mean)} at step {self.global_step} (epoch {self.current_epoch}). "
                f"Lower {self.learning_rate_flag}."
            )
        self.log("train/loss", mean, prog_bar=True, batch_size=1)
        return loss
