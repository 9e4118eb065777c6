"""The options among which validation chooses for each head of the table.

The likeliest entry comes first, since feature preparations are compared under it. The published methods'
grids were set on the validation classes of CIFAR-FS.
"""

from itertools import product
from typing import Any

Options = dict[str, Any]  # Keywords for a head's constructor.


def _every(**values: list[Any]) -> list[Options]:
    """Return every combination of the options' values, beginning with the first value of each."""
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


# The usual controls
PENALTIES = [{"inverse_penalty": value} for value in (3.0, 1.0, 10.0)]
FURTHER_PENALTIES = (PENALTIES[1], {"inverse_penalty": 0.3}), (PENALTIES[2], {"inverse_penalty": 30.0})
LAYERS = [{"dropout": 0.2, "width": 512}, {"dropout": 0.3, "width": 2048}]
FURTHER_LAYERS = ((LAYERS[0], {"dropout": 0.05, "width": 512}),)  # Where less dropout has won, still less may.

# The learning rate and the feature dropout of a control with weights
_RATES_AND_DROPOUTS = ((3e-4, 0.3), (1e-3, 0.3), (1e-4, 0.3), (3e-5, 0.3), (3e-4, 0.0), (3e-4, 0.5), (3e-4, 0.7))
TRAINING = [{"lr": rate, "dropout": share} for rate, share in _RATES_AND_DROPOUTS]

# Where our head of episodes differs from the paper's. Chosen on the validation classes of CIFAR-FS.
EPISODIC_HEAD: Options = {"rank": 4, "hidden": 64, "shared_projection": True, "support_metric": True}
ADAPTIVE = [EPISODIC_HEAD | rates for rates in TRAINING]

# Inductive
VOTES = [{"sharpness": value} for value in (5.0, 1.0, 2.0, 10.0, 20.0, 50.0)]
DIRECTIONS = [{"directions": count} for count in (4, 1, 2, 3, 9, 19)]
RIDGES = [{"penalty": value} for value in (1.0, 0.01, 0.1, 0.3, 3.0, 10.0, 100.0, 1000.0)]
_PENALTIES_AND_WEIGHTS = ((1.0, 4.0), (0.1, 8.0), (1.0, 8.0), (3.0, 3.0), (3.0, 6.0), (10.0, 2.0), (100.0, 1.0))
RANPAC = [{"penalty": penalty, "weight": weight} for penalty, weight in _PENALTIES_AND_WEIGHTS]
FINE_TUNING = [
    {"step_size": size, "sharpness": value} for size in (1e-4, 1e-5, 1e-3, 1e-2) for value in (10.0, 2.0, 30.0)
]
REGULARIZERS = [{"regularizer": value} for value in (0.03, 0.003, 0.01, 0.1, 0.3, 3.0)]
# Ten larger steps do as well as the paper's forty.
ALIGNING = _every(steps=[10], step_size=[0.4, 0.04, 0.12, 1.2, 4.0])
KERNELS = [
    *({"kernel": "rbf", "curvature": c} for c in (0.9, 0.01, 0.1, 0.3, 0.5, 0.7, 0.95, 0.99, 2.0)),
    *({"kernel": "tangent", "curvature": c} for c in (0.01, 0.5, 0.9)),
]
CLIPPING = [
    *TRAINING,
    *(TRAINING[0] | {"radius": r, "curvature": c} for r, c in ((0.5, 1.0), (1.0, 0.05), (2.0, 0.05))),
]


# Transductive
SOFT_KMEANS = [
    *_every(normalize=[True], sharpness=[7.0, 5.0, 3.5, 10.0, 20.0, 40.0], steps=[10, 3]),
    *_every(normalize=[True], sharpness=[5.0, 10.0], steps=[30]),
    *_every(normalize=[False], sharpness=[15.0, 40.0], steps=[10]),
]
PT_MAP = [
    *_every(rounds=[5], centre=[False], sharpness=[14.0, 10.0, 7.0, 5.0, 3.5], rate=[0.6, 0.2]),
    *_every(rounds=[5], centre=[False], sharpness=[20.0, 2.5], rate=[0.2]),
    *_every(rounds=[5], centre=[False, True], sharpness=[14.0], rate=[1.0]),
    *_every(rounds=[5], centre=[True], sharpness=[10.0, 5.0], rate=[0.2]),
]
BD_CSPN = [
    *_every(sharpness=[1.0, 0.3], adopted=[7, 4, 10], shift=[False, True]),
    *_every(sharpness=[3.0], adopted=[7, 2], shift=[False]),
    *_every(sharpness=[10.0], adopted=[8], shift=[True]),
]
LAPLACIANSHOT = [
    *_every(sharpness=[16.0, 6.0], smoothing=[1.0, 0.5], neighbours=[5], adopted=[8, None], shift=[False]),
    *_every(sharpness=[16.0, 6.0], smoothing=[1.0, 0.5], neighbours=[5], adopted=[8], shift=[True]),
    *_every(sharpness=[16.0, 32.0], smoothing=[1.0], neighbours=[8], shift=[False]),
    *_every(sharpness=[32.0], smoothing=[2.0], neighbours=[5], adopted=[8], shift=[True]),
    *_every(sharpness=[1.0], smoothing=[0.7], neighbours=[3], shift=[True]),
]
# A few large steps do as well as the papers' thousand small ones.
TIM = [
    *_every(steps=[30], rate=[0.02], sharpness=[3.5, 2.0], conditional_weight=[1.0, 0.5, 0.3, 1.2, 1.4]),
    *_every(steps=[30], rate=[0.01], sharpness=[7.0], conditional_weight=[0.1, 0.3, 1.2, 1.5]),
    *_every(steps=[30], rate=[0.003], sharpness=[15.0], conditional_weight=[0.1, 1.5]),
]
_LARGE_STEPS: Options = {"steps": [30], "rate": [0.02], "support_weight": [0.1]}
ALPHA_TIM = [
    *_every(**_LARGE_STEPS, sharpness=[4.0], alpha=[2.0, 1.3], conditional_weight=[0.75, 0.4, 0.25, 0.9]),
    *_every(**_LARGE_STEPS, sharpness=[3.5, 2.0], alpha=[1.1], conditional_weight=[1.1, 1.25]),
    *_every(steps=[30], rate=[0.003], sharpness=[8.0], alpha=[2.0]),
    *_every(steps=[30], rate=[0.003], sharpness=[15.0], alpha=[2.0, 5.0, 7.0]),
]
OSLO = [
    *_every(steps=[2, 5], inlier_softness=[0.05, 0.5], class_softness=[0.1, 0.05, 0.02], centre=[True]),
    *_every(steps=[2, 5], inlier_softness=[0.05], class_softness=[0.1, 0.05], centre=[False]),
]
REFINEMENTS = [
    {"tolerance": tolerance, "shrinking": shrinking, "smoothing": smoothing}
    for tolerance in (1.0, 0.0, 8.0)  # Beyond these ends, the answers hardly change.
    for shrinking, smoothing in ((10.0, 2.0), (0.0, 2.0), (30.0, 3.0), (10.0, 1.0))
]
