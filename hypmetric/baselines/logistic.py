"""Logistic regression on the support set, or on the whole training split.

Tian et al. (2020), "Rethinking Few-Shot Image Classification: a Good Embedding Is All You Need?",
https://arxiv.org/abs/2003.11539

Where ProtoNet averages each class alone, this fits the boundaries between all classes together.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hypmetric.errors import require
from hypmetric.geometry.numerics import TINY, full_precision, without_autocast
from hypmetric.geometry.products import coarse_products, inner_products
from hypmetric.heads import chunks
from hypmetric.heads.base import Head
from hypmetric.heads.prototypes import products
from hypmetric.heads.scores import Scores
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whitening import Spectrum, whitened

TOLERANCE = 1e-4  # The search ends when a step lowers the objective by less than this share,
MANY = 10_000  # or by less still with fewer points than these, whose steps are cheap.
UNCERTAINTY = 0.5  # A guess at 1 - Σp² under the fitted probabilities. It affects only the number of steps.
SAMPLE = 5  # Points for each feature that are enough to estimate their covariance.
ROWS = 1024  # Points that stay in a processor's cache between the two products.


class LogisticHead(Head):
    """Multinomial logistic regression, with scikit-learn's objective: ``C·Σ loss + |W|²/2``.

    A class's summary is its weights with its intercept appended. ``balanced`` weighs uneven stored classes
    equally, as those of an episode always are.
    """

    can = Head.can._replace(incremental=False)

    def __init__(self, inverse_penalty: float = 10.0, balanced: bool = False) -> None:
        super().__init__()
        require(inverse_penalty > 0, "The logistic head's inverse_penalty must be above 0.")
        self.inverse_penalty, self.balanced = inverse_penalty, balanced
        self._start: Tensor | None = None

    def summarize(self, support: Tensor) -> Tensor:
        return _fit_episodes(*SupportSet.even(support), self.inverse_penalty)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return products(queries, classes[..., :-1]) + classes[..., None, :, -1]

    def against_uneven(self, queries: Tensor, classes: Sequence[Tensor], mine: bool = True) -> Scores:
        return Scores(self.compare(queries, _fit_episodes(*SupportSet.of_classes(classes), self.inverse_penalty)))

    def _episodes(self, points: Tensor, support: Tensor, queries: Tensor, mine: bool) -> Scores:
        # The solver takes many small steps, so it needs larger chunks than the other heads to be efficient.
        examples = support[0].numel()
        step = max(4 * chunks.chunk_size(points) // (examples * max(points.shape[1], examples)), 1)
        logits = []
        for s, q in zip(support.split(step), queries.split(step), strict=True):
            classes = self.summarize(points[s])
            for asked in chunks.gathered(points, q)[0]:
                logits.append(self.compare(asked, classes[: len(asked)]))
                classes = classes[len(asked) :]
        return Scores(torch.cat(logits))

    def take_start(self, tried: Sequence[Head]) -> None:
        """Start the next fit from the solution under the nearest penalty, which saves steps."""
        solutions = {head.inverse_penalty: head.classes for head in cast(Sequence[LogisticHead], tried)}
        if solutions:
            self._start = solutions[min(solutions, key=lambda penalty: abs(math.log(penalty / self.inverse_penalty)))]

    def _fit_classes(self, points: Tensor, labels: Tensor) -> None:
        counts = labels.bincount()
        weights = len(labels) / len(counts) / counts[labels] if self.balanced else torch.ones_like(labels)
        with without_autocast(points.device):
            self.classes = _fit_all(points, labels, self.inverse_penalty * weights.to(points), self._start)
        self._start = None


def _fit_all(points: Tensor, labels: Tensor, weights: Tensor, start: Tensor | None) -> Tensor:
    """Minimise ``Σ weight·loss + |W|²/2`` for points ``[N, n]`` with labels and weights ``[N]`` → ``[P, n + 1]``.

    L-BFGS runs in coordinates in which the objective is about equally steep everywhere, so it takes few steps.
    """
    classes, mean = int(labels.max()) + 1, points.mean(0)
    steepness = float(weights.sum()) * UNCERTAINTY / classes  # Along a direction in which the points have variance 1.
    sample = points[:: max(len(points) // (SAMPLE * points.shape[1]), 1)] - mean
    conditioning = Spectrum(sample).whitening(steepness / len(sample)) if len(sample) > len(mean) else sample[:0]
    start = points.new_zeros(classes, len(mean) + 1) if start is None else start

    multiplied = coarse_products if len(points) >= MANY else inner_products  # Rounding averages out over many.

    def layer_at(place: NDArray[np.float64]) -> Tensor:
        step = torch.from_numpy(place).to(points).view(classes, -1)
        slopes = whitened(step[:, :-1], conditioning)
        return start + torch.column_stack([slopes, step[:, -1] / steepness**0.5 - slopes @ mean])

    def objective(place: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        layer = layer_at(place)
        slopes, intercepts = layer[:, :-1].contiguous(), layer[:, -1].contiguous()
        loss, by_slopes, by_intercepts = float(slopes.square().sum()) / 2, slopes.clone(), torch.zeros_like(intercepts)
        for x, y, weight in zip(*(values.split(ROWS) for values in (points, labels[:, None], weights)), strict=True):
            logs = multiplied(x, slopes, intercepts).log_softmax(-1)
            loss -= float(weight @ logs.gather(1, y)[:, 0])
            errors = logs.exp_().scatter_add_(1, y, logs.new_full(y.shape, -1)).mul_(weight[:, None])
            by_slopes, by_intercepts = by_slopes + multiplied(errors.mT, x.mT), by_intercepts + errors.sum(0)
        by_step = whitened(by_slopes - by_intercepts[:, None] * mean, conditioning), by_intercepts / steepness**0.5
        return loss, torch.column_stack(by_step).flatten().cpu().double().numpy()

    options = {"ftol": TOLERANCE * min(len(points) / MANY, 1), "maxiter": 300, "maxcor": 5}
    return layer_at(_minimizer()(objective, np.zeros(start.numel()), jac=True, method="L-BFGS-B", options=options).x)


@cache
def _minimizer() -> Callable[..., Any]:
    """Return SciPy's ``minimize`` on one thread. Others would spin between steps, on the cores that PyTorch needs."""
    from scipy.optimize import minimize
    from threadpoolctl import ThreadpoolController

    one_thread = ThreadpoolController().select(prefix="libscipy_openblas").wrap(limits=1)
    return cast(Callable[..., Any], one_thread(minimize))


@full_precision
def _fit_episodes(examples: Tensor, members: Tensor, inverse_penalty: float) -> Tensor:
    """Solve all episodes of a ``SupportSet`` at once, with all classes weighing the same: ``[..., P, n + 1]``.

    The weights lie in the span of the support, so Nesterov's method runs on one coefficient for each
    support point and class. Its steps are set by the condition number, and cost nothing that grows with ``n``.
    """
    (ways, count), balancing = members.shape, SupportSet(examples, members).balancing
    mean = examples.mean(-2, keepdim=True)
    x = examples - mean  # The intercept absorbs the mean, which would otherwise spoil the conditioning.
    kernel = x @ x.mT
    # The eighth root of a trace bounds the largest eigenvalue closely. The floor is for equal points.
    size = torch.linalg.matrix_norm(kernel, keepdim=True).clamp_min(TINY)
    top = size * torch.linalg.matrix_norm(torch.linalg.matrix_power(kernel / size, 4), keepdim=True) ** 0.25
    top = top.clamp_min(1 / inverse_penalty)
    penalty = 1 / inverse_penalty
    smoothness = balancing.max() * top / 2 + penalty
    rate = (penalty / smoothness).sqrt()
    momentum = (1 - rate) / (1 + rate)
    # The last column is the intercept, whose steps are scaled like those of the steepest direction.
    state = ahead = x.new_zeros(*x.shape[:-2], ways, count + 1)
    for _ in range(math.ceil(10 / float(rate.detach().min()))):
        coefficients = ahead[..., :-1]
        error = ((coefficients @ kernel + ahead[..., -1:]).softmax(-2) - members) * balancing
        gradient = torch.cat([error.add(coefficients, alpha=penalty), top * error.mean(-1, keepdim=True)], -1)
        previous, state = state, ahead - gradient / smoothness
        ahead = previous.lerp(state, 1 + momentum)
    weights = state[..., :-1] @ x
    return torch.cat([weights, state[..., -1:] - weights @ mean.mT], -1)
