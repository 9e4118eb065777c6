"""From settings to heads."""

from collections.abc import Callable
from dataclasses import replace

from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.heads.base import Head
from hypmetric.heads.controls import CosineHead, EuclideanHead, HyperbolicHead
from hypmetric.heads.distance import AdaptiveDistance
from hypmetric.heads.logistic import LogisticHead
from hypmetric.heads.mlp import MLPHead
from hypmetric.heads.rivals import BusemannHead, HyperbolicMLR, UnidirectionalMLR
from hypmetric.heads.settings import ModelSettings

CURVATURES = (0.001, 0.01, 0.1, 0.5, 1.0, 3.0)
RESTORED_SHARES = (1.0, 0.85, 0.7, 0.5, 0.25, 0.0)
CONTROLS: dict[str, Callable[..., Head]] = {
    "hyperbolic": HyperbolicHead,
    "cosine": CosineHead,
    "euclidean": EuclideanHead,
    "logistic": LogisticHead,
    "mlp": MLPHead,
}


def build_head(settings: ModelSettings, dim: int, classes: int) -> Head:
    """The head that is trained. ``classes`` is how many it may learn parameters for: 0 for episodes."""
    if settings.head == "hyperbolic_mlr":
        return HyperbolicMLR(dim, classes, settings.base_curvature)
    if settings.head == "hnn++":
        return UnidirectionalMLR(dim, classes, settings.base_curvature)
    if settings.head == "busemann":
        return BusemannHead(dim, classes)
    if settings.head == "protonet":  # Hyp-ProtoNet: one linear map, then plain midpoints and the fixed distance.
        settings = replace(settings, projection=False, shared_projection=True, curvature="fixed", restore_radius=0.0)
    distance = AdaptiveDistance(
        dim,
        settings.rank,
        hidden=settings.hidden,
        base_curvature=settings.base_curvature,
        curvature="fixed" if settings.curvature == "tuned" else settings.curvature,
        curvature_range=settings.curvature_range,
        projection=settings.projection,
        shared_projection=settings.shared_projection,
        residual=settings.residual,
        symmetric=settings.symmetric,
        both_points=settings.both_points,
        geometry=settings.geometry,
        swap=settings.swap,
    )
    learned = classes if settings.learn_prototypes and settings.head == "adaptive" else 0
    restored = 1.0 if settings.restore_radius is None else settings.restore_radius
    return AdaptiveHead(
        distance, settings.temperature, restored, settings.shortlist, learned, settings.prototypes_per_class
    )


def control_options(name: str, settings: ModelSettings) -> list[dict[str, float]]:
    """The keywords to try for a control, the likeliest first."""
    if name == "hyperbolic":
        curvatures = [settings.base_curvature, *(CURVATURES if settings.curvature == "tuned" else ())]
        shares = RESTORED_SHARES if settings.restore_radius is None else [settings.restore_radius]
        return [{"curvature": c, "restore_radius": share} for c in curvatures for share in shares]
    if name == "logistic":
        return [{"inverse_penalty": value} for value in (3.0, 0.3, 1.0, 10.0, 30.0)]
    if name == "mlp":
        return [{"dropout": share, "width": width} for share, width in ((0.2, 512), (0.05, 512), (0.3, 2048))]
    return [{}]
