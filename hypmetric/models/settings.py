"""What the user asks of the head and its training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import torch

from hypmetric.errors import listing, require, require_choices
from hypmetric.heads.base import Head
from hypmetric.heads.distance import usual_curvature_range
from hypmetric.heads.losses import Objective
from hypmetric.heads.preparation import STEPS
from hypmetric.runtime import limits
from hypmetric.scoring.hierarchy import TrainingClasses
from hypmetric.selection.grids import EPISODIC_HEAD, Options
from hypmetric.selection.making import EMBEDDING_DIM, OWN_HEAD, OwnHeads, build_head
from hypmetric.selection.own_controls import Entry, name_of
from hypmetric.selection.table import HEADS, hint_for, needs_episodes, require_options

TRAINING_KEYS = ("loss", "margin", "label_smoothing", "dropout", "lr", "lr_schedule", "weight_decay")
ENCODER_TRAINING_KEYS = ("train_encoder", "encoder_lr", "augmentation", "freeze_batch_norm")
MINING_KEYS = ("threshold", "hard_share")  # Two ways to set one thing.

# Where each task's default head differs from the paper's. Chosen on the validation data of CIFAR-FS and CIFAR-100.
TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "episodic": EPISODIC_HEAD | {"lr": 3e-4, "dropout": 0.3},
    "classification": {
        "rank": 2,
        "hidden": 64,
        "restore_radius": 1.0,
        "learn_prototypes": True,
        "prototypes_per_class": 4,
        "temperature": 0.05,
        "lr": 2e-3,
        "lr_schedule": "linear",
        "weight_decay": 1.0,
        "dropout": 0.2,
        "label_smoothing": 0.1,
    },
}


def _may_change(default: Any, when: Literal["testing", "training on"]) -> Any:
    """Mark a setting that may differ from a checkpoint's: for any use of the head, or only to train it further."""
    return field(default=default, metadata={"may_change": when})


@dataclass(frozen=True)
class ModelSettings:
    """The head, its feature preparation and its training.

    Args:
        head: A name from `hypmetric list --heads`, or the import path of your own subclass of hypmetric.Head.
        rank: The rank of each pair's projection.
        hidden: Width of a bottleneck in the projection generator. null, as in the paper, has none.
        projection: Whether each pair gets a projection.
        shared_projection: Whether one learned full-rank projection first turns all points, keeping their norms.
        shared_map: Width of a network with one hidden layer that all features pass first. null has none.
        residual: M = I + A B^T, or else A B^T.
        symmetric: A A^T in the place of A B^T.
        both_points: Feed both points of a pair to each projection generator.
        swap: Give the projection or curvature generator its two points the other way round.
        geometry: hyperbolic, or the same generator in euclidean space.
        curvature: adaptive for each pair, one learned value, one tuned on validation data, or fixed.
        base_curvature: The c of the fixed distance. The space has curvature -c and radius 1/sqrt(c).
        curvature_range: Bounds of an adaptive or learned c. null is 0 to 1, or to twice a base_curvature of 1 or more.
        restore_radius: Move each midpoint this share of the way out to the mean norm of its support.
            null is chosen on validation.
        learn_prototypes: In classification, train the prototypes, starting from the midpoints.
        prototypes_per_class: How many learned prototypes a class has. Its distance is the soft minimum of theirs.
        threshold: A query is hard when its two nearest distances have a ratio above this. 0 turns mining off.
        hard_share: The share of validation queries that should be hard, turned into a stored threshold.
            With neither, the smallest share that validates within noise of the best is taken.
        mine_in_training: Train the generator on hard queries only, as the paper does.
        shortlist: In classification, adapt a hard query against only this many nearest classes.
        power: Raise feature values to this power. null, here and in the next three, is chosen on validation.
        normalize: Give every feature vector the same norm.
        centre: Subtract the training mean.
        whiten: Strength of within-class whitening, from 0 (none) to below 1.
        own_preparation: Have a head with weights choose those four by short trainings of its own.
            Otherwise it takes a control's choice.
        scale: The mean norm of prepared training features.
        temperature: Where the learned temperature starts.
        loss: cross_entropy or triplet.
        margin: The triplet loss's margin.
        label_smoothing: Label smoothing of the cross-entropy.
        dropout: Share of feature values dropped in training.
        lr: AdamW's learning rate.
        lr_schedule: constant, or linear down to 0 at the last step.
        weight_decay: AdamW's weight decay.
        train_encoder: Train the encoder too, through the head.
        encoder_lr: The encoder's learning rate. By default 1e-5, or lr if it starts from random weights.
        augmentation: Of the images that train the encoder: none; shift; flip (shift and mirror);
            crop (random box, mirror and colour jitter); or affine (shift, turn, stretch and shear).
        freeze_batch_norm: Whether the encoder's BatchNorm keeps its statistics while it trains.
            By default it does, unless it starts from random weights.
        controls: Which heads to tune and score beside it, by name or import path.
            One of yours may be a dictionary of class_path, init_args and grid, which has each option's values to try.
            One with weights to train needs episodes.
            By default hyperbolic, cosine, euclidean, logistic, and for classification mlp.
        head_args: Further arguments of the head. A config gives them as the head's init_args.
        busemann_penalty: How strongly the busemann head keeps points from the boundary.
        scheduler_interval: Whether your lr_scheduler steps after each epoch or each step. null tells that from the
            scheduler, and refuses one of which it cannot.
        embedding_dim: Put one trained linear map to this width before the head, and before each control with weights.
        support_metric: In episodes, measure in a space that each support set shapes, and leave out what was learned
            where that set is of another domain.
    """

    head: str = "adaptive"
    rank: int = 16
    hidden: int | None = None
    projection: bool = True
    shared_projection: bool = False
    shared_map: int | None = None
    residual: bool = True
    symmetric: bool = False
    both_points: bool = False
    swap: Literal["none", "projection", "curvature"] = _may_change("none", "testing")
    geometry: Literal["hyperbolic", "euclidean"] = "hyperbolic"
    curvature: Literal["adaptive", "learned", "tuned", "fixed"] = "adaptive"
    base_curvature: float = 0.5
    curvature_range: tuple[float, float] | None = None
    restore_radius: float | None = None
    learn_prototypes: bool = False
    prototypes_per_class: int = 1
    threshold: float | None = _may_change(None, "testing")
    hard_share: float | None = _may_change(None, "testing")
    mine_in_training: bool = False
    shortlist: int | None = _may_change(None, "testing")
    power: float | None = None
    normalize: bool | None = None
    centre: bool | None = None
    whiten: float | None = None
    own_preparation: bool = False
    scale: float = 1.0
    temperature: float = 0.1
    loss: Literal["cross_entropy", "triplet"] = "cross_entropy"
    margin: float = _may_change(0.2, "training on")
    label_smoothing: float = _may_change(0.0, "training on")
    dropout: float = _may_change(0.0, "training on")
    lr: float = _may_change(1e-4, "training on")
    lr_schedule: Literal["constant", "linear"] = "constant"
    weight_decay: float = _may_change(0.1, "training on")
    train_encoder: bool = False
    encoder_lr: float | None = _may_change(None, "training on")
    augmentation: Literal["none", "shift", "flip", "crop", "affine"] = _may_change("shift", "training on")
    freeze_batch_norm: bool | None = _may_change(None, "training on")
    controls: list[Entry] | None = None
    head_args: dict[str, Any] | None = None
    busemann_penalty: float = 1.0
    scheduler_interval: Literal["epoch", "step"] | None = _may_change(None, "training on")
    embedding_dim: int | None = None
    support_metric: bool = False

    def __post_init__(self) -> None:
        def check(names: str, rule: str, holds: Callable[[float], bool]) -> None:
            for name in names.split():
                value = getattr(self, name)
                require(value is None or holds(value), f"model.{name} must be {rule}, not {value}.")

        for key, name in (("head", self.head), *(("controls", name) for name in self.control_names)):
            known = f"{hint_for(name, HEADS)} Use {listing(HEADS, 40)}, or module.Class."
            require(name in HEADS or "." in name, f"Unknown model.{key} '{name}'.{known}")
            if name in HEADS and HEADS[name].needs_encoder:
                require(key == "head", f"{name} trains an encoder of its own, so it is no control. Give it a run.")
                require(self.train_encoder, f"The {name} head trains the encoder. Set model.train_encoder to true.")
                require(not self.freeze_batch_norm, f"{name} needs batch statistics. Drop model.freeze_batch_norm.")
        if self.head in HEADS:
            require_options(self.head, self.head_args or {})
        require_choices("model", self)
        positive = "rank hidden shared_map prototypes_per_class base_curvature power scale temperature lr encoder_lr"
        check(f"{positive} embedding_dim", "above 0", lambda value: value > 0)
        check("margin weight_decay busemann_penalty", "0 or more", lambda value: value >= 0)
        check("threshold hard_share restore_radius", "from 0 to 1", lambda value: 0 <= value <= 1)
        check("whiten dropout label_smoothing", "from 0 to below 1", lambda value: 0 <= value < 1)
        limits.require_at_most("model.rank", self.rank, limits.RANK)
        limits.require_at_most("model.embedding_dim", self.embedding_dim, limits.WIDTH)
        limits.require_at_most("model.hidden", self.hidden, limits.WIDTH)
        limits.require_at_most("model.shared_map", self.shared_map, limits.WIDTH)
        limits.require_at_most("model.prototypes_per_class", self.prototypes_per_class, limits.PROTOTYPES)
        check("shortlist", "at least 2", lambda value: value >= 2)
        require(
            self.threshold is None or self.hard_share is None,
            "model.threshold and model.hard_share set the same thing. Make one of them null.",
        )
        low, high = self.curvature_bounds
        require(0 <= low < high, "model.curvature_range must rise from 0 or more.")
        require(self.controls != [], "model.controls must name at least one control.")
        require(
            self.loss == "cross_entropy" or self.head not in HEADS or HEADS[self.head].head.can.new_classes,
            f"The {self.head} head has no distances for the triplet loss. Use model.loss cross_entropy.",
        )

    @property
    def control_names(self) -> list[str]:
        """The names of the ``controls``. The list is empty if those are left to us."""
        return list(map(name_of, self.controls or ()))

    @property
    def objective(self) -> Objective:
        """The loss that the head is trained by."""
        return Objective(self.loss, self.label_smoothing, self.margin, self.temperature)

    @property
    def curvature_bounds(self) -> tuple[float, float]:
        """The ``curvature_range`` in force."""
        return self.curvature_range or usual_curvature_range(self.base_curvature)

    def require_suits(self, dim: int) -> None:
        """Refuse a width or a rank that costs time and memory, and can do no more than the full one."""
        width = self.embedding_dim or dim
        require(width <= dim, f"model.embedding_dim {width} is above the number of features, {dim}. Lower it.")
        is_used = self.projection and "rank" in self.head_options()
        remedy = f"{dim} is the full rank."
        require(
            not is_used or self.rank <= max(dim, ModelSettings.rank),
            f"model.rank {self.rank} is above the number of features. {remedy}",
        )

    def require_for(self, task: str) -> None:
        """Refuse, before any work, a head, a control or a setting that this kind of task cannot use."""
        use, other = ("episodes", "classification") if task == "episodic" else ("classification", "episodic")
        for key, name in (("head", self.head), *(("control", name) for name in self.control_names)):
            can = name not in HEADS or getattr(HEADS[name].head.can, use)
            fault = "cannot score episodes" if task == "episodic" else "scores episodes only"
            require(can, f"The {name} {key} {fault}. Choose another, or use --task {other}.")
        for name in self.control_names:
            require(task == "episodic" or name not in HEADS or not HEADS[name].trains, needs_episodes(name))
        require(
            task != "episodic" or self.shortlist is None,
            "model.shortlist is for classification. Make it null for episodes.",
        )
        require(
            task == "episodic" or not self.support_metric,
            "model.support_metric is for episodes. Make it false for classification.",
        )

    def head_options(self) -> dict[str, Any]:
        """Return the keywords of the head's constructor."""
        keys = HEADS[self.head].keys if self.head in HEADS else ()
        return {key: getattr(self, key) for key in keys} | (self.head_args or {})

    def build_head(
        self,
        dim: int,
        classes: int = 0,
        own: OwnHeads | None = None,
        tuned: Options | None = None,
        training: TrainingClasses | None = None,
    ) -> Head:
        """Make the untrained head, with any options that validation has ``tuned``. ``build_head`` has the rest."""
        options = self.head_options() | (tuned or {}) if self.head in HEADS else {}  # An own head's are with its class.
        options[EMBEDDING_DIM] = self.embedding_dim
        own = {self.head: own[OWN_HEAD]} if own and OWN_HEAD in own else {}
        return build_head(self.head, options, dim, classes, own, training)

    def optimizer(self, groups: list[dict[str, Any]], fused: bool = True) -> torch.optim.Optimizer:
        """Return AdamW over these parameter groups."""
        return torch.optim.AdamW(groups, self.lr, weight_decay=self.weight_decay, fused=fused)

    def in_use(self) -> dict[str, Any]:
        """Return the settings that have an effect on this head, for Lightning's loggers."""
        keys = ("head", *STEPS, *TRAINING_KEYS, *(ENCODER_TRAINING_KEYS if self.train_encoder else ()))
        keys += ("embedding_dim",) if self.embedding_dim else ()
        return {key: getattr(self, key) for key in keys} | self.head_options()


EVALUATION_ONLY, RETRAINABLE = (
    tuple(setting.name for setting in fields(ModelSettings) if setting.metadata.get("may_change") == when)
    for when in ("testing", "training on")
)


def displaced_by(changes: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the settings that these changes clear: a threshold replaces a hard share, and the other way round."""
    keys = [prefix + key for key in MINING_KEYS]
    return dict.fromkeys(keys) if any(changes.get(key) is not None for key in keys) else {}
