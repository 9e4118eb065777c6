"""The interface that all heads share: ours, the baselines and yours."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from hypmetric.errors import InputError, require
from hypmetric.geometry.spaces import Space
from hypmetric.heads import chunks
from hypmetric.heads.embed_calls import calls_embed_itself
from hypmetric.heads.embedding_map import EmbeddingMap
from hypmetric.heads.fitted import Fitted
from hypmetric.heads.mining import Miner
from hypmetric.heads.preparation import FeaturePreparation
from hypmetric.heads.scores import Scores, joined
from hypmetric.runtime.console import log

NUMBERS_LR = 1e-2  # The learning rate of single numbers, such as a temperature, which must travel far in few steps.


class Capabilities(NamedTuple):
    """What a head can be used for, and what its answers depend on.

    Attributes:
        episodes: It can score few-shot episodes, each with a support set of its own.
        new_classes: After training, it can be given examples of other classes.
        export: It can be written as ONNX and as a ``torch.export`` program.
        classification: It can summarise each class alone, store the summaries, and classify among them.
        transductive: Its answer for a query depends on the other queries of the episode.
        incremental: It can add classes to the stored ones without their examples, by ``add_classes``.
    """

    episodes: bool = True
    new_classes: bool = True
    export: bool = True
    classification: bool = True
    transductive: bool = False
    incremental: bool = True


# For a head that needs the whole support set at once.
EPISODES_ONLY = Capabilities(export=False, classification=False, incremental=False)

Images = Callable[[Tensor], Tensor]  # Positions in a batch [B] → normalised images [B, 3, H, W].
Scorer = Callable[[Tensor], Scores]  # Prepared queries [Q, n] → their scores against the stored classes.


def members_of_each_class(labels: Tensor) -> tuple[Tensor, ...]:
    """Return the row numbers of each class, given labels ``0 … P-1`` of shape ``[N]``."""
    return tuple(labels.argsort(stable=True).split(labels.bincount().tolist()))


def is_learning(module: nn.Module) -> bool:
    """Return whether a pass will be trained on. One without gradients will not, even in training mode."""
    return module.training and torch.is_grad_enabled()


def groups_by_size(module: nn.Module) -> list[dict[str, Any]]:
    """Return parameter groups in which single numbers have their higher rate, and do not decay."""
    arrays = [weights for weights in module.parameters() if weights.dim()]
    numbers = [weights for weights in module.parameters() if not weights.dim()]
    return [{"params": arrays}, {"params": numbers, "lr": NUMBERS_LR, "weight_decay": 0}]


class Head(Fitted, ABC):
    """A method that summarises each class from its examples, and compares queries with those summaries.

    Subclass it and write ``summarize`` and ``compare``. Both get features that are already prepared, and that have been
    through ``embed`` if you write that too. Episodes add a leading dimension, so count dimensions from the end.

    ```python
    class Nearest(hypmetric.Head):
        def summarize(self, support):
            return support.mean(-2)

        def compare(self, queries, classes):
            return -torch.cdist(queries, classes)
    ```

    A constructor is given those of these arguments that it names. Its other arguments are the head's options.

    - ``dim``: the feature width ``n``.
    - ``classes``: the number ``C`` of training classes.
    - ``tree_distances``: ``[C, C]``, the height of each two classes' lowest common ancestor in the class tree.

    Attributes:
        can: What the head can be used for. A subclass narrows it, as in ``can = Head.can._replace(export=False)``.
        embedding_space: The ``Space`` of the points that ``embed`` returns, for figures and arrays. By default it is
            Euclidean. For a learned curvature, make it a property.
        curvature_bounds: The least and the greatest ``Scores.curvature``, for ``CurvatureHistogram``. By default they
            are 0 and 1, or 0 and twice a space's curvature of 1 or more.
        preparation: The centring, whitening and normalising that features get first. It is fitted for you.
        classes: In classification, the summary of every class, ``[P, *]``.
    """

    can: Capabilities = Capabilities()
    embedding_space: Space = Space()
    curvature_bounds: tuple[float, float] | None = None
    iterates = False  # Whether an episode takes it many steps. As a control, it is then tuned on fewer episodes.
    learns_classes = True  # Whether training fits it to the classes of a classification, as in logistic regression.
    keeps_summaries = False  # Whether its stored summaries are only a start, which training must leave as they are.
    needs_images = False  # Whether it runs the encoder on each episode, in `on_images`.
    embeds_itself: bool | None = None  # Whether `embed` is the head's own to call. `None` is yet to be found out.
    fixed_ways: int | None = None  # The ways of its training episodes, if its weights fit only so many.
    needs_fixed_ways = False  # Whether it cannot even score episodes of other ways.
    classes: Tensor
    miner: Miner | None  # Tells hard queries from easy ones, in a head that treats them differently.
    embedding_dim_map: EmbeddingMap | None  # The linear map of `model.embedding_dim`, which comes before `embed`.

    def __init__(self, *buffers: str) -> None:
        super().__init__("classes", *buffers)
        self.preparation = FeaturePreparation()
        self.miner, self.embedding_dim_map = None, None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "embed":  # PyTorch would hide a module of this name behind the method.
            vars(self)[name] = value

    # The hooks that a subclass writes

    def embed(self, points: Tensor) -> Tensor:
        """Map prepared features ``[N, n]`` to the head's own space, ``[N, d]``. By default they stay as they are.

        It is called for you, once for each image, before ``summarize`` and ``compare``. A module serves too, as in
        ``self.embed = nn.Linear(dim, 2)``.
        """
        return points

    @abstractmethod
    def summarize(self, support: Tensor) -> Tensor:
        """Turn ``S`` examples of each of ``P`` classes, ``[..., P, S, d]``, into one summary each, ``[..., P, *]``.

        In classification it is called for one class at a time, and the shape of a summary must not depend on ``S``.
        """

    @abstractmethod
    def compare(self, queries: Tensor, classes: Tensor) -> Tensor | Scores:
        """Return the logits ``[..., Q, P]`` of queries ``[..., Q, d]`` against summaries ``[..., P, *]``.

        To take gradients here, open a ``torch.enable_grad()`` block. That works in validation and tests too.
        """

    def loss(self, scores: Scores, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """Return the training loss for labels ``[..., Q]`` from 0 to ``P - 1``. By default it is cross-entropy."""
        return cross_entropy(scores.logits.flatten(0, -2), labels.flatten(), label_smoothing=label_smoothing)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's parameter groups. A group that sets no ``lr`` or ``weight_decay`` gets the run's."""
        return [{"params": list(self.parameters())}]

    # Scoring prepared features. Each of these embeds them, and then calls the step of its name below.

    def forward(self, support: Tensor, queries: Tensor) -> Tensor:
        """Return logits ``[..., Q, P]`` for unprepared features ``[..., P, S, n]`` and ``[..., Q, n]``."""
        support, queries = (self.to_own_space(self.preparation(features)) for features in (support, queries))
        return self.scores(queries, self.summarize(support)).logits

    def episodes(self, points: Tensor, support: Tensor, queries: Tensor, mine: bool = True) -> Scores:
        """Score many episodes, given as indices ``[E, P, S]`` and ``[E, Q]`` into prepared features ``[U, n]``.

        Without ``mine``, a head that has a miner treats every query as hard.
        """
        embedded = self.to_own_space(points)
        scores = self._episodes(embedded, support, queries, mine)
        return scores._replace(embeddings=chunks.take(embedded, queries)) if self.training else scores

    def classify(self, points: Tensor, mine: bool = True) -> Scores:
        """Score prepared features ``[Q, n]`` against the stored classes. ``mine`` is as in ``episodes``."""
        embedded = self.to_own_space(points)
        scores = self._classify(embedded, mine)
        return scores._replace(embeddings=embedded) if self.training else scores

    def scorer(self, traceable: bool = False) -> Scorer:
        """Return ``classify`` for a head that no longer changes, with any work on the classes done once.

        A ``traceable`` scorer has no loop or branch that depends on its input, so that it can be exported.
        """
        score = self._scorer(traceable)
        return lambda points: score(self.to_own_space(points))

    @torch.no_grad()
    def fit_classes(self, points: Tensor, labels: Tensor) -> Self:
        """Store a summary of each class, from prepared features ``[N, n]`` with labels ``0 … P-1``."""
        self._fit_classes(self.to_own_space(points), labels)
        return self

    @torch.no_grad()
    def add_classes(self, points: Tensor, labels: Tensor) -> Self:
        """Store further classes after the present ones, whose examples are gone. The arguments are as above."""
        earlier = self.classes
        self.store_summaries(self.beside_stored_classes(points), labels)
        self.classes = torch.cat([earlier, self.classes])
        return self

    def remoteness(self, traceable: bool = False) -> Callable[[Tensor], Tensor]:
        """Return a function from prepared features ``[Q, n]`` to their distance from the nearest class, ``[Q]``.

        By default that is minus the highest logit. ``traceable`` is as in ``scorer``.
        """
        score = self.scorer(traceable)
        return lambda points: -score(points).logits.amax(-1)

    def on_images(self, network: nn.Module, images: Images, support: Tensor, queries: Tensor) -> Scores:
        """Score episodes from their images at the positions ``[E, P, S]`` and ``[E, Q]``, if it ``needs_images``."""
        raise NotImplementedError

    # The steps on embedded points. Our own heads override them, mostly for speed.

    def scores(self, queries: Tensor, classes: Tensor) -> Scores:
        """Call ``compare``, and check the shapes of its answer."""
        answer = self.compare(queries, classes)
        scores = answer if isinstance(answer, Scores) else Scores(answer)
        expected = (*queries.shape[:-1], classes.shape[queries.dim() - 2])
        shapes = {"logits": expected, "fixed": expected, "hard": expected[:-1], "unknown": expected[:-1]}
        for name, shape in shapes.items():
            field = getattr(scores, name)
            if field is not None and field.shape != shape:
                raise InputError(
                    f"{type(self).__name__}.compare got queries {list(queries.shape)} and classes "
                    f"{list(classes.shape)}, so its {name} must have the shape {list(shape)}, not {list(field.shape)}. "
                    "Count dimensions from the end, since episodes add one in front."
                )
        if scores.curvature is None:
            return scores
        return scores._replace(curvature=torch.as_tensor(scores.curvature, device=queries.device).expand(expected))

    def against_support(self, queries: Tensor, support: Tensor, mine: bool = True) -> Scores:
        """Score queries ``[Q, d]`` against all training classes, given by a few examples each, ``[P, S, d]``."""
        return self.scores(queries, self.summarize(support))

    def against_uneven(self, queries: Tensor, classes: Sequence[Tensor], mine: bool = True) -> Scores:
        """Score queries ``[Q, d]`` against classes of examples ``[S, d]`` that differ in ``S``."""
        scores = self.scores(queries[None], self._summaries_of(classes)[None])
        return Scores._make(None if field is None else field[0] for field in scores)

    def _episodes(self, points: Tensor, support: Tensor, queries: Tensor, mine: bool) -> Scores:
        parts = zip(*chunks.gathered(points, support, queries), strict=True)
        return joined(self.scores(asked, self.summarize(examples)) for examples, asked in parts)

    def _classify(self, points: Tensor, mine: bool = True) -> Scores:
        return joined(self.scores(chunk, self.classes) for chunk in chunks.query_chunks(points, self.classes))

    def _scorer(self, traceable: bool) -> Scorer:
        return (lambda points: self.scores(points, self.classes)) if traceable else self._classify

    def _fit_classes(self, points: Tensor, labels: Tensor) -> None:
        require(self.can.classification, f"{type(self).__name__} scores episodes only. Use another head for this.")
        self.store_summaries(points, labels)

    def beside_stored_classes(self, points: Tensor) -> Tensor:
        """Move prepared features ``[N, n]`` into the space in which the stored classes were summarised."""
        return self.to_own_space(points)

    def store_summaries(self, points: Tensor, labels: Tensor) -> None:
        """Replace the stored classes by those of points ``[N, d]`` of that space, with labels ``0 … P-1``."""
        self.classes = self._summaries_of(points[rows] for rows in members_of_each_class(labels))

    def _summaries_of(self, classes: Iterable[Tensor]) -> Tensor:
        """Summarise each class alone from its examples ``[S, d]``, and return the summaries ``[P, *]``."""
        summaries = [self.summarize(examples[None]) for examples in classes]
        if len({summary.shape for summary in summaries}) > 1:
            raise InputError(
                f"The shape of {type(self).__name__}'s summary depends on the number of examples, and the classes "
                "are uneven. Summarise to a fixed shape, or use episodes."
            )
        return torch.cat(summaries)

    # The head's own space

    @property
    def _has_embed_hook(self) -> bool:
        is_written = "embed" in vars(self) or type(self).embed is not Head.embed
        return is_written and not self.embeds_itself

    def find_who_embeds(self, like: Tensor) -> None:
        """Leave ``embed`` to a head that calls it itself, on features ``like [..., n]``. This is found out once."""
        if self.embeds_itself is None and self._has_embed_hook:
            self.embeds_itself = calls_embed_itself(self, like)
            if self.embeds_itself:
                remedy = "Remove those calls, and figures and arrays will show its space."
                log.warning("%s calls embed itself, so that is left to it. %s", type(self).__name__, remedy)

    @property
    def has_own_space(self) -> bool:
        """Whether it moves the prepared features before it compares them."""
        return self._has_embed_hook or self.embedding_dim_map is not None

    def to_own_space(self, points: Tensor) -> Tensor:
        """Pass prepared features ``[..., n]`` through any ``embedding_dim_map`` and then ``embed``, to ``[..., d]``."""
        if self.embedding_dim_map is not None:
            points = self.embedding_dim_map(points)
        self.find_who_embeds(points)
        if not self._has_embed_hook:
            return points
        rows = points.flatten(0, -2)
        embedded = self.embed(rows)
        if embedded.dim() < 2 or embedded.shape[0] != rows.shape[0]:
            shapes = f"got features {list(rows.shape)} and returned {list(embedded.shape)}"
            raise InputError(f"{type(self).__name__}.embed {shapes}. Return one row for each.")
        return embedded if points.dim() == 2 else torch.unflatten(embedded, 0, points.shape[:-1])

    def in_learned_space(self, points: Tensor) -> Tensor:
        """Return embedded points or prototypes ``[..., d]`` after any further step that all pairs share."""
        return points

    def stand_in_for(self, points: Tensor) -> Tensor:
        """Return one point ``[d]`` that stands for embedded points ``[N, d]``."""
        return self.embedding_space.midpoint(points)

    def stored_prototypes(self, width: int) -> Tensor | None:
        """Return the stored classes as ``K`` embedded points each, ``[P, K, width]``, if its summaries are such."""
        return self.classes[:, None] if self.classes.shape[1:] == (width,) else None

    def measure_pairs(self, queries: Tensor, prototypes: Tensor) -> dict[str, Tensor]:
        """Return the ``distances`` of embedded points ``[Q, d]`` and ``[P, d]``, and perhaps more, each ``[Q, P]``."""
        return {"distances": self.embedding_space.distances(queries, prototypes)}

    def nearness_to_images(self, queries: Tensor, images: Tensor) -> Tensor:
        """Return how near embedded queries ``[Q, d]`` are to images ``[N, d]``, each as a class of one example."""
        classes = self.summarize(images[:, None])
        return torch.cat([self.scores(some, classes).logits for some in chunks.query_chunks(queries, classes)])

    # Training, and life after it

    @property
    def has_weights(self) -> bool:
        """Whether it has anything to train."""
        return next(self.parameters(), None) is not None

    def trainable_groups(self) -> list[dict[str, Any]]:
        """Return ``parameter_groups`` and those of the ``embedding_dim_map``, without the empty ones."""
        of_map = set(self.embedding_dim_map.parameters() if self.embedding_dim_map else ())
        groups = [
            group | {"params": [weights for weights in group["params"] if weights not in of_map]}
            for group in self.parameter_groups()
        ]
        groups += groups_by_size(self.embedding_dim_map) if self.embedding_dim_map else []
        return [group for group in groups if group["params"]]

    def take_network(self, network: nn.Module) -> None:
        """Receive the encoder's network if it ``needs_images``, to make any weights whose shape depends on that."""

    def take_choices(self, curvature: float, restore_radius: float) -> None:
        """Receive the options that validation chose for the fixed hyperbolic distance."""

    def take_start(self, tried: Sequence["Head"]) -> None:
        """Receive heads of its kind that were fitted to the same features with other options, to start from them."""

    def begin_training(self, seed: int) -> None:
        """Get ready for the first training step. The untrained head has been validated by then."""

    def for_new_classes(self) -> Self:
        """Return a copy without whatever was learned about the present classes, ready for ``fit_classes``."""
        remedy = "Use an adaptive run."
        require(self.can.new_classes, f"{type(self).__name__} learns its classes, so it cannot take new ones. {remedy}")
        return copy.deepcopy(self)

    def bias_classes(self, cosines: Tensor) -> None:
        """Lower each stored class's score by about its entry of ``cosines [P]``, if the head has a way to."""
