"""From settings to heads."""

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


def build_head(settings: ModelSettings, dim: int, classes: int) -> Head:
    """The head that is trained. ``classes`` is how many it may learn parameters for: 0 for episodes."""
    if settings.head == "hyperbolic_mlr":
        return HyperbolicMLR(dim, classes, settings.base_curvature)
    if settings.head == "hnn++":
        return UnidirectionalMLR(dim, classes, settings.base_curvature)
    if settings.head == "busemann":
        return BusemannHead(dim, classes)
    if settings.head == "protonet":  # Hyp-ProtoNet: one linear map, then plain midpoints and the fixed distance.
        settings = replace(settings, projection=False, shared_projection=True, curvature="fixed", restore_radius=False)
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
    return AdaptiveHead(distance, settings.temperature, settings.restore_radius, settings.shortlist, learned)


def control_values(name: str, settings: ModelSettings) -> list[float]:
    """The values to try for a control's one setting, the likeliest first."""
    if name == "hyperbolic":
        return [settings.base_curvature, *(CURVATURES if settings.curvature == "tuned" else ())]
    return {"logistic": [3.0, 0.3, 1.0, 10.0, 30.0], "mlp": [0.2, 0.05, 0.35]}.get(name, [0.0])


def build_control(name: str, value: float, settings: ModelSettings) -> Head:
    """A control with its curvature, its inverse penalty ``C`` or its dropout."""
    if name == "hyperbolic":
        return HyperbolicHead(value, settings.restore_radius)
    if name in ("cosine", "euclidean"):
        return CosineHead() if name == "cosine" else EuclideanHead()
    return LogisticHead(value) if name == "logistic" else MLPHead(value)
