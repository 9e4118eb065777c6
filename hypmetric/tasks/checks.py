"""Refusing, before anything is encoded, a task's settings that would do nothing or that do not suit its data."""

from collections.abc import Iterable

from hypmetric.datamodules.leakage import require_chosen_encoder
from hypmetric.datamodules.modules import Data
from hypmetric.encoders.settings import idle_on_features
from hypmetric.models.idle_settings import idle_model_settings, sample_head
from hypmetric.runtime.idle import refuse_idle
from hypmetric.selection.making import arguments_of
from hypmetric.tasks.features import feature_width
from hypmetric.tasks.request import TaskRequest


def may_train_encoder(request: TaskRequest, actors: Iterable[object]) -> bool:
    """Return whether the encoder may be trained. Among the ``actors``, the user's task or callback may unfreeze it."""
    is_unfrozen = request.has_built_encoder and request.encoder.trains
    are_known = all(type(actor).__module__.startswith(("hypmetric.", "lightning.")) for actor in actors)
    return request.settings.train_encoder or is_unfrozen or not are_known


def require_usable(request: TaskRequest, data: Data, actors: Iterable[object]) -> None:
    """Check the request against the data. The ``actors`` are the task and its Trainer's callbacks."""
    settings, on_features = request.settings, data.holds_features()
    if request.has_default_encoder and not on_features:
        require_chosen_encoder(data.settings.dataset, "`encoder=`")
    head, may_train = sample_head(settings, data.episodic, request.own), may_train_encoder(request, actors)
    idle = idle_model_settings(settings, head, data.episodic, may_train, list(request.optimization))
    if on_features:
        idle |= idle_on_features(request.encoder_request.settings.name)
    refuse_idle(request.asked_among(idle))
    settings.require_suits(feature_width(data.corpus, request.encoder_for(data.corpus)))
    if any("tree_distances" in arguments_of(code) for code in request.own.values()):
        data.training_classes().require_tree()
