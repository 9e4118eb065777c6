"""What TensorBoard's view of hyperparameters needs. The tasks bring this themselves."""

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger


class HyperparameterMetric(Callback):
    """Logs the latest validation accuracy as ``hp_metric``, which that view shows, and each stage first sets to -1."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        validated = getattr(pl_module, "validated", None)
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger) and validated:
                logger.log_metrics({"hp_metric": validated["accuracy"]}, trainer.global_step)

    on_test_end = on_validation_end
