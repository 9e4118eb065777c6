"""Training an encoder with cross-entropy on the training classes."""

import copy
from dataclasses import dataclass
from typing import Any, Literal

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, normalize

from hypmetric.encoders.augmentation import augment
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.joined import Projector
from hypmetric.encoders.networks.published import canonical_keys
from hypmetric.errors import require
from hypmetric.heads.batches import Examples
from hypmetric.pretraining.muon import Muon
from hypmetric.runtime import limits
from hypmetric.runtime.devices import training_layout
from hypmetric.scoring.collecting import Outcomes
from hypmetric.tasks.steps import LossWatch, require_finite_weights, reseed
from hypmetric.tasks.trainer_settings import LastValidation

WARMUP = 0.05
COSINE_SCALE = 10
LOOK_EVERY = 50  # Steps between readings of the loss. Lightning writes its logs as often.


@dataclass(frozen=True)
class PretrainSettings:
    """Pretraining. The encoder is kept in the cache, and reused by runs with the same settings and data.

    Args:
        epochs: Passes over the training images. 0 means no pretraining.
        batch_size: Images in a step, over all devices.
        classifier: linear, or cosine, which shapes the features for comparing by angle.
        projector: Width of a hidden layer before the classifier. The features are taken beneath it,
            and its own output is the stage `projector` of a joined encoder.
        optimizer: sgd with Nesterov momentum, or muon, which learns more in a few epochs.
        lr: The peak learning rate.
        weight_decay: Weight decay.
        decay_every: Divide the learning rate by 10 after this many epochs. By default it warms up briefly
            and then falls in a line to 0.
        augmentation: none; shift; flip (shift and mirror); crop (random box, mirror and colour jitter);
            or affine (shift, turn, stretch and shear).
        sizes: Image sizes to train at, each for an equal share of the steps. By default, encoder.size.
            Validation is at the largest.
        precision: Lightning's name for it. auto is mixed precision where the device gains from it.
        validate_every: Epochs between validations. The best validated epoch is kept.
        steps_per_epoch: Cut each epoch short, for trying an experiment out.
        seed: Seed of the pretraining. It is apart from the run's seed, so that runs can share an encoder.
    """

    epochs: int = 0
    batch_size: int = 128
    classifier: Literal["linear", "cosine"] = "linear"
    projector: int | None = None
    optimizer: Literal["sgd", "muon"] = "sgd"
    lr: float = 0.01
    weight_decay: float = 5e-4
    decay_every: int | None = None
    augmentation: Literal["none", "shift", "flip", "crop", "affine"] = "flip"
    sizes: list[int] | None = None
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    validate_every: int = 1
    steps_per_epoch: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        floors = {"epochs": 0, "seed": 0, "weight_decay": 0, "lr": 0, "batch_size": 2}
        for name, value in vars(self).items():
            if isinstance(value, int | float):
                require(value >= floors.get(name, 1), f"pretrain.{name} must be at least {floors.get(name, 1)}.")
        require(all(size >= 16 for size in self.sizes or ()), "pretrain.sizes must be at least 16.")
        limits.require_at_most("pretrain.sizes", max(self.sizes or [0]), limits.IMAGE_SIDE)
        limits.require_at_most("pretrain.projector", self.projector, limits.WIDTH)
        limits.require_seed("pretrain.seed", self.seed)


class PretrainingTask(LightningModule):
    """Trains a copy of an encoder's network, with a classifier on top, by cross-entropy.

    Args:
        encoder: The encoder to start from. It is not changed.
        labels: The class numbers that occur in training, ``[C]``, sorted.
        settings: How to train.
        steps: The total number of steps. Asking Lightning for it would start the loader before a resumed run knows its
            epoch.
        episodes: If the validation classes are not those of training, one-shot episodes over them, as image numbers
            ``[E, ways, 1 + queries]``. Otherwise ``None``, and the classifier itself is validated.
    """

    labels: Tensor

    def __init__(
        self, encoder: Encoder, labels: Tensor, settings: PretrainSettings, steps: int, episodes: Tensor | None
    ) -> None:
        super().__init__()
        self.settings, self.steps, self.episodes = settings, steps, episodes
        self.size = encoder.spec.preprocessing.size
        self.normalize = copy.deepcopy(encoder.normalize).train()
        self.network = copy.deepcopy(encoder.network).requires_grad_().train()
        # A network may ask for only its first features to be classified, as ResNet-11 does.
        self.width = width = getattr(self.network, "classified_features", encoder.dim)
        self.projector = Projector(width, settings.projector) if settings.projector else nn.Identity()
        self.classifier = nn.Linear(width, len(labels), bias=settings.classifier == "linear")
        self.register_buffer("labels", labels, persistent=False)
        # For each validation image this keeps its features if there are episodes, and otherwise whether it was right.
        self.outcomes = Outcomes()
        self.losses = LossWatch("pretrain.lr", LOOK_EVERY)

    def setup(self, stage: str) -> None:
        self.layout = training_layout(self.trainer.strategy.root_device)
        self.network.to(memory_format=self.layout)

    def on_train_start(self) -> None:
        self._last_validation = LastValidation(self.trainer)

    def on_train_batch_end(self, outputs: Any, batch: Examples, batch_idx: int) -> None:
        self._last_validation.after_batch(batch_idx)

    def on_train_epoch_start(self) -> None:
        reseed(self, self.settings.seed)

    def on_validation_epoch_start(self) -> None:
        loss = self.losses.look(self)
        if loss is not None:
            self.log("train/loss", loss)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.losses.look(self)
        require_finite_weights(self, "pretrain.lr")
        checkpoint["state_dict"] = canonical_keys(self, checkpoint["state_dict"])

    def _logits(self, features: Tensor) -> Tensor:
        features, weight = self.projector(features[:, : self.width]), self.classifier.weight
        if self.settings.classifier == "cosine":
            features, weight = COSINE_SCALE * normalize(features.float()), normalize(weight)
        return linear(features, weight, self.classifier.bias)

    def training_step(self, batch: Examples, batch_idx: int) -> Tensor:
        sizes = self.settings.sizes or [self.size]
        size = sizes[self.global_step * len(sizes) // self.steps]
        images = augment(batch.inputs, self.settings.augmentation, size).contiguous(memory_format=self.layout)
        features = self.network(self.normalize(images))
        loss = cross_entropy(self._logits(features), torch.searchsorted(self.labels, batch.labels))
        return self.losses.watched(self, loss)

    def validation_step(self, batch: Examples, batch_idx: int) -> None:
        start = round((batch.inputs.shape[-1] - self.size) / 2)
        features = self.network(self.normalize(batch.inputs[..., start : start + self.size, start : start + self.size]))
        if self.episodes is None:
            features = self.labels[self._logits(features).argmax(-1)] == batch.labels
        self.outcomes.update(batch.ids, [features])

    def on_validation_epoch_end(self) -> None:
        (outcomes,) = self.outcomes.collect()
        if self.episodes is not None:
            features = normalize(outcomes - outcomes.mean(0), dim=1)
            outcomes = torch.cat([_one_shot_hits(features[chunk]) for chunk in self.episodes.split(50)])
        # Lightning sends a number to the device before it reduces it. NCCL could not reduce a tensor on the CPU.
        self.log("val/accuracy", float(100 * outcomes.float().mean()), prog_bar=True, sync_dist=True)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        settings, steps = self.settings, self.steps
        optimizer: torch.optim.Optimizer
        if settings.optimizer == "sgd":
            optimizer = torch.optim.SGD(self.parameters(), settings.lr, 0.9, 0, settings.weight_decay, nesterov=True)
        else:
            matrices = {p: None for p in self.network.parameters() if p.dim() > 1}
            dtype = torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32
            others = [p for p in self.parameters() if p not in matrices]
            optimizer = Muon(list(matrices), others, settings.lr, settings.weight_decay, dtype)

        def factor(step: int) -> float:
            if settings.decay_every is not None:
                return float(0.1 ** (step * settings.epochs // steps // settings.decay_every))
            return min((step + 1) / max(WARMUP * steps, 1), (1 - step / steps) / (1 - WARMUP), 1)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def _one_shot_hits(episodes: Tensor) -> Tensor:
    """Return whether each query is nearest to its own class's example, ``[E, P, Q]``.

    ``episodes`` holds unit features ``[E, P, 1 + Q, n]``, in which each class's one example comes before its queries.
    """
    nearest = torch.einsum("epqn,ecn->epqc", episodes[:, :, 1:], episodes[:, :, 0]).argmax(-1)
    return nearest == torch.arange(episodes.shape[1])[:, None]
