"""The table of heads. It serves ``model.head``, ``model.controls`` and ``hypmetric list --heads``.

To add a method, write a subclass of ``Head`` in a file of ``baselines/``, and give it a row in ``HEADS``.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, get_args

from hypmetric.baselines.busemann import BusemannHead
from hypmetric.baselines.clipped_hnn import ClippedHead
from hypmetric.baselines.dsn import SubspaceHead
from hypmetric.baselines.feat import FEATHead
from hypmetric.baselines.finetune import FinetuneHead
from hypmetric.baselines.hnn_plus_plus import UnidirectionalMLR
from hypmetric.baselines.hyp_kernel import HyperbolicKernelHead
from hypmetric.baselines.hyp_protonet import HypProtoNet
from hypmetric.baselines.hyperbolic_mlr import HyperbolicMLR
from hypmetric.baselines.l2f import L2F
from hypmetric.baselines.logistic import LogisticHead
from hypmetric.baselines.mahalanobis import MahalanobisHead
from hypmetric.baselines.maml import ANIL, MAML
from hypmetric.baselines.matching import MatchingHead
from hypmetric.baselines.metal import MeTAL
from hypmetric.baselines.mlp import MLPHead
from hypmetric.baselines.nearest_prototype import CosineHead, EuclideanHead, HyperbolicHead, hyperbolic_options
from hypmetric.baselines.r2d2 import RidgeHead
from hypmetric.baselines.ranpac import RanPACHead
from hypmetric.baselines.relation import RelationHead
from hypmetric.baselines.simpleshot import SimpleShotHead
from hypmetric.baselines.tadam import TADAMHead
from hypmetric.baselines.transductive.alpha_tim import AlphaTIM
from hypmetric.baselines.transductive.bd_cspn import BDCSPN
from hypmetric.baselines.transductive.laplacianshot import LaplacianShot
from hypmetric.baselines.transductive.oslo import OSLO
from hypmetric.baselines.transductive.pt_map import PTMAP
from hypmetric.baselines.transductive.soft_kmeans import SoftKMeans
from hypmetric.baselines.transductive.tim import TIM
from hypmetric.baselines.url import URLHead
from hypmetric.errors import listing, require, suggestion
from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.heads.adaptive_transductive import AdaptiveTransductiveHead
from hypmetric.heads.base import Head
from hypmetric.heads.support_shaped import adaptive_head
from hypmetric.runtime import limits
from hypmetric.scoring.adaptive_probes import inside_adaptive_head
from hypmetric.scoring.probes import Sample
from hypmetric.selection import grids
from hypmetric.selection.grids import Options


class Method(NamedTuple):
    """One row of the table.

    Attributes:
        head: The class. Its constructor is given ``dim`` and the number of ``classes``, if it has those arguments.
        idea: What it does, in a few words.
        source: Where the method comes from.
        keys: The keys of a config's ``model`` section that are its options. Others are set as its ``init_args``.
        grid: The options to try when it is a control, the likeliest first, or a function from ``model`` to those.
            For a head with weights, the keys ``lr`` and ``dropout`` belong to its training as a control.
        further: Pairs of options. If the first is the best of the grid, the second is tried too.
        trains: Whether it has weights to train on the base classes.
        needs_encoder: Whether it means nothing unless the encoder is trained through it. Then it is never a control.
        title: Its name in a paper's table, if that is not the row's.
        figures: A function from the trained head and a test sample to the data of figures that only it has.
        make: What builds it in the place of ``head``, if an option chooses among several classes.
    """

    head: type[Head]
    idea: str
    source: str
    keys: tuple[str, ...] = ()
    grid: list[Options] | Callable[[Mapping[str, Any]], list[Options]] | None = None
    further: tuple[tuple[Options, Options], ...] = ()
    trains: bool = False
    needs_encoder: bool = False
    title: str = ""
    figures: Callable[[Any, Sample], dict[str, Any]] | None = None
    make: Callable[..., Head] | None = None


_FIXED_KEYS = ("geometry", "base_curvature", "temperature", "threshold", "shortlist", "loss")
_ADAPTIVE_KEYS = (
    *("rank", "hidden", "projection", "shared_projection", "shared_map", "residual", "symmetric", "both_points"),
    *("swap", "curvature", "curvature_range", "restore_radius", "learn_prototypes", "prototypes_per_class"),
    "support_metric",
    *_FIXED_KEYS,
)

HEADS = {
    "adaptive": Method(
        AdaptiveHead,
        "a geometry for each hard pair",
        "the paper",
        _ADAPTIVE_KEYS,
        grids.ADAPTIVE,
        trains=True,
        figures=inside_adaptive_head,
        make=adaptive_head,
    ),
    "hyp_protonet": Method(
        HypProtoNet,
        "a linear map, then the ball",
        "Khrulkov et al. 2020",
        _FIXED_KEYS,
        grids.TRAINING,
        trains=True,
        title="Hyp-ProtoNet",
        figures=inside_adaptive_head,
    ),
    "hyperbolic_mlr": Method(HyperbolicMLR, "hyperplanes in the ball", "Ganea et al. 2018", ("base_curvature",)),
    "hnn++": Method(UnidirectionalMLR, "hyperplanes with one offset", "Shimizu et al. 2021", ("base_curvature",)),
    "busemann": Method(BusemannHead, "prototypes on the boundary", "Ghadimi Atigh et al. 2021", ("busemann_penalty",)),
    "hyperbolic": Method(HyperbolicHead, "the fixed distance to midpoints", "the paper", grid=hyperbolic_options),
    "cosine": Method(CosineHead, "the cosine to class means", "Gidaris and Komodakis 2018"),
    "euclidean": Method(EuclideanHead, "the distance to class means", "Snell et al. 2017"),
    "logistic": Method(
        LogisticHead, "logistic regression", "Tian et al. 2020", grid=grids.PENALTIES, further=grids.FURTHER_PENALTIES
    ),
    "mlp": Method(
        MLPHead, "one hidden layer", "Rumelhart et al. 1986", grid=grids.LAYERS, further=grids.FURTHER_LAYERS
    ),
    # Inductive, with nothing to train
    "prototypical": Method(EuclideanHead, "the distance to class means", "Snell et al. 2017", title="ProtoNet"),
    "simpleshot": Method(SimpleShotHead, "class means of unit vectors", "Wang et al. 2019", title="SimpleShot"),
    "matching": Method(
        MatchingHead, "a vote of all examples", "Vinyals et al. 2016", grid=grids.VOTES, title="MatchingNet"
    ),
    "dsn": Method(SubspaceHead, "a subspace for each class", "Simon et al. 2020", grid=grids.DIRECTIONS, title="DSN"),
    "r2d2": Method(RidgeHead, "ridge regression", "Bertinetto et al. 2019", grid=grids.RIDGES, title="R2-D2"),
    "finetune": Method(
        FinetuneHead, "a trained cosine classifier", "Chen et al. 2019", grid=grids.FINE_TUNING, title="Finetune"
    ),
    "hyp_kernel": Method(
        HyperbolicKernelHead, "a kernel on the ball", "Fang et al. 2021", grid=grids.KERNELS, title="Hyp-Kernel"
    ),
    "mahalanobis": Method(
        MahalanobisHead,
        "a covariance for each class",
        "Bateni et al. 2020",
        grid=grids.REGULARIZERS,
        title="Mahalanobis",
    ),
    "url": Method(URLHead, "a map trained on the support", "Li et al. 2021", grid=grids.ALIGNING, title="URL"),
    "ranpac": Method(
        RanPACHead, "ridge regression on random features", "McDonnell et al. 2023", grid=grids.RANPAC, title="RanPAC"
    ),
    # Inductive, trained on the base classes
    "relation": Method(
        RelationHead, "a learned comparison", "Sung et al. 2018", grid=grids.TRAINING, trains=True, title="RelationNet"
    ),
    "feat": Method(
        FEATHead, "attention among prototypes", "Ye et al. 2020", grid=grids.TRAINING, trains=True, title="FEAT"
    ),
    "tadam": Method(
        TADAMHead, "features fit to the task", "Oreshkin et al. 2018", grid=grids.TRAINING, trains=True, title="TADAM"
    ),
    "clipped_hnn": Method(
        ClippedHead, "a cut norm, then the ball", "Guo et al. 2022", grid=grids.CLIPPING, trains=True, title="C-HNN"
    ),
    # Transductive
    "soft_kmeans": Method(
        SoftKMeans,
        "class means that take in the queries",
        "Ren et al. 2018",
        grid=grids.SOFT_KMEANS,
        title="Soft k-means",
    ),
    "bd_cspn": Method(
        BDCSPN, "class means that adopt sure queries", "Liu et al. 2020", grid=grids.BD_CSPN, title="BD-CSPN"
    ),
    "laplacianshot": Method(
        LaplacianShot,
        "votes of neighbouring queries",
        "Ziko et al. 2020",
        grid=grids.LAPLACIANSHOT,
        title="LaplacianShot",
    ),
    "tim": Method(TIM, "the most informative labels", "Boudiaf et al. 2020", grid=grids.TIM, title="TIM"),
    "alpha_tim": Method(
        AlphaTIM, "TIM for uneven classes", "Veilleux et al. 2021", grid=grids.ALPHA_TIM, title="α-TIM"
    ),
    "pt_map": Method(PTMAP, "an even division of the queries", "Hu et al. 2021", grid=grids.PT_MAP, title="PT-MAP"),
    "oslo": Method(OSLO, "soft k-means that doubts queries", "Boudiaf et al. 2023", grid=grids.OSLO, title="OSLO"),
    # Meta-learners, which train the encoder
    "maml": Method(MAML, "gradient steps on all weights", "Finn et al. 2017", needs_encoder=True, title="MAML"),
    "anil": Method(ANIL, "gradient steps on the last layer", "Raghu et al. 2020", needs_encoder=True, title="ANIL"),
    "l2f": Method(L2F, "MAML from an attenuated start", "Baik et al. 2020", needs_encoder=True, title="L2F"),
    "metal": Method(MeTAL, "MAML with learned losses", "Baik et al. 2021", needs_encoder=True, title="MeTAL"),
    # Ours, transductive
    "adaptive_transductive": Method(
        AdaptiveTransductiveHead,
        "refines with the queries, even or not",
        "this project",
        _ADAPTIVE_KEYS,
        grids.REFINEMENTS,
    ),
}


AMBIGUOUS = {"protonet": "Use hyp_protonet for the hyperbolic ProtoNet (Khrulkov et al.), or prototypical for Snell's."}


def hint_for(name: str, known: Iterable[str]) -> str:
    """Return a sentence on what an unknown head's name may have meant, or an empty string."""
    return f" {AMBIGUOUS[name]}" if name in AMBIGUOUS else suggestion(name, known)


def needs_episodes(name: str) -> str:
    """Say why a head with weights is no control in classification."""
    return f"The {name} head must be trained, so it is a control only in episodes. Drop it, or use --task episodic."


def unused_keys(name: str) -> list[str]:
    """Return the ``model`` keys that are options of other heads, and not of this one. A user's own head has none."""
    used = {"loss", *(HEADS[name].keys if name in HEADS else ())}  # The task computes the loss for any head.
    return sorted({key for row in HEADS.values() for key in row.keys} - used)


def require_options(name: str, options: Options) -> None:
    """Refuse ``init_args`` that a head of the table does not have, or that are not of its defaults' kinds."""
    parameters = inspect.signature(HEADS[name].head).parameters.values()
    optional = {p.name: p for p in parameters if p.default is not p.empty and p.name != "classes"}
    known = listing(key for key in optional if key not in HEADS[name].keys) or "none"
    for key, value in options.items():
        remedy = f"Set the {name} head's {key} as model.{key}, and not among its init_args."
        require(key not in HEADS[name].keys, remedy)
        require(key in optional, f"The {name} head has no option '{key}'. Its init_args are: {known}.")
        default, allowed = optional[key].default, get_args(optional[key].annotation)
        kinds = {type(default), *(kind for kind in allowed if isinstance(kind, type))}
        fits = type(value) in kinds or (type(value) is int and float in kinds) or (default is None and not allowed)
        sound = fits and (not isinstance(value, int | float) or 0 <= value < math.inf)
        like = f"of the type {optional[key].annotation}, and not negative" if default is None else f"like {default!r}"
        require(sound, f"The {name} head's {key} must be {like}, not {value!r}.")
        if type(value) is int and type(default) is not float:
            limits.require_at_most(f"The {name} head's {key}", value, limits.HEAD_OPTION)
