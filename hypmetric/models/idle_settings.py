"""Which keys of the ``model`` section would change nothing, for a given head and task."""

from contextlib import suppress

from hypmetric.heads.base import Head
from hypmetric.models.settings import ModelSettings
from hypmetric.runtime.idle import IdleSettings, idle
from hypmetric.runtime.randomness import seeded
from hypmetric.scoring.hierarchy import TrainingClasses
from hypmetric.selection.making import OwnHeads
from hypmetric.selection.table import HEADS, unused_keys

HEAD = "model.head"
SAMPLE_WIDTH = 64  # Of a head that is built only to be looked at.
SAMPLE_CLASSES = TrainingClasses(["a", "b"], [("root",), ("root",)])
OF_TRAINING = (
    "loss",
    "margin",
    "label_smoothing",
    "dropout",
    "lr",
    "lr_schedule",
    "weight_decay",
    "scheduler_interval",
)
OF_PROJECTIONS = ("rank", "hidden", "residual", "symmetric", "both_points")
OF_THE_ENCODER = ("encoder_lr", "augmentation", "freeze_batch_norm")


def sample_head(settings: ModelSettings, episodic: bool, own: OwnHeads) -> Head | None:
    """Build the head before the features' width is known. A user's own may not take that width, and gives ``None``."""
    tolerated = () if settings.head in HEADS else (Exception,)  # A true fault comes up again in the real head.
    with suppress(*tolerated), seeded(0):
        return settings.build_head(SAMPLE_WIDTH, 0 if episodic else 2, own, training=SAMPLE_CLASSES)
    return None


def _lacking(settings: ModelSettings, head: Head | None) -> IdleSettings:
    """Return the settings of other heads."""
    names = set(unused_keys(settings.head))
    is_tuned = not settings.head_args and settings.embedding_dim is None
    if settings.head == "hyperbolic" and is_tuned:  # It is tuned as the control is, which follows these.
        names -= {"base_curvature", "restore_radius", *(["curvature"] if settings.curvature == "tuned" else [])}
    if settings.loss == "triplet":  # That loss reads the distances back from any head's logits.
        names -= {"temperature"}
    if head is not None and head.miner is None:
        names |= {"hard_share", "mine_in_training"}
    if head is not None and type(head).loss is not Head.loss:
        own_loss = idle("model", ["loss", "margin"], f"the {settings.head} head has a loss of its own", HEAD)
        names |= {"label_smoothing"} if settings.head in HEADS else set()  # A user's loss is handed that.
    else:
        own_loss = {}
    if head is not None and head.needs_images:
        names |= {"dropout"}
    return idle("model", sorted(names), f"the {settings.head} head has no such setting", HEAD) | own_loss


def _switched_off(settings: ModelSettings, episodic: bool) -> IdleSettings:
    """Return the settings of those parts of the adaptive head that it does not have now."""
    found: IdleSettings = {}
    if not settings.projection:
        swapped = ["swap"] if settings.swap == "projection" else []
        found |= idle("model", [*OF_PROJECTIONS, *swapped], "model.projection is false", "model.projection")
    if settings.curvature != "adaptive" and settings.swap == "curvature":
        found |= idle("model", ["swap"], f"model.curvature is {settings.curvature}", "model.curvature")
    if settings.curvature in ("fixed", "tuned"):
        found |= idle("model", ["curvature_range"], f"model.curvature is {settings.curvature}", "model.curvature")
    if settings.geometry == "euclidean":
        names = ["curvature", "base_curvature", "curvature_range", *(["swap"] if settings.swap == "curvature" else [])]
        found |= idle("model", names, "model.geometry is euclidean", "model.geometry")
    if episodic:
        found |= idle("model", ["learn_prototypes", "prototypes_per_class"], "the task is episodic", "task")
    elif not settings.learn_prototypes:
        found |= idle("model", ["prototypes_per_class"], "model.learn_prototypes is false", "model.learn_prototypes")
    return found


def idle_model_settings(
    settings: ModelSettings, head: Head | None, episodic: bool, trains_encoder: bool, given: list[str]
) -> IdleSettings:
    """Return the settings that have no effect. Of several reasons for one, the most basic is given.

    Args:
        settings: The ``model`` section.
        head: The head, or its ``sample_head``.
        episodic: Whether the task is one of episodes.
        trains_encoder: Whether the encoder is trained through the head.
        given: Which of ``optimizer`` and ``lr_scheduler`` the user has given.
    """
    mines = settings.head in HEADS and head is not None and head.miner is not None
    found = _switched_off(settings, episodic) if mines else {}
    unused_by_loss = "margin" if settings.loss == "cross_entropy" else "label_smoothing"
    found |= idle("model", [unused_by_loss], f"model.loss is {settings.loss}", "model.loss")
    if "lr_scheduler" in given:
        found |= idle("model", ["lr_schedule"], "your lr_scheduler replaces it", "lr_scheduler")
    else:
        found |= idle("model", ["scheduler_interval"], "there is no lr_scheduler", "lr_scheduler")
    if "optimizer" in given:
        found |= idle("model", ["lr", "weight_decay", "lr_schedule"], "your optimizer has its own", "optimizer")
    if not trains_encoder:
        found |= idle("model", OF_THE_ENCODER, "model.train_encoder is false", "model.train_encoder")
    if head is not None and not head.has_weights:
        reason = f"the {settings.head} head has no weights to train"
        untrained = idle("model", ["own_preparation", *([] if trains_encoder else OF_TRAINING)], reason, HEAD)
        found |= untrained | ({} if trains_encoder else dict.fromkeys(given, untrained["model.own_preparation"]))
    return found | _lacking(settings, head)
