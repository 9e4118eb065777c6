"""The logistic regression control."""

import math
import warnings
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hypmetric.baselines.centroids import products
from hypmetric.geometry.numerics import TINY, full_precision
from hypmetric.heads import batching
from hypmetric.heads.base import Head, Scores


class LogisticHead(Head):
    """Multinomial logistic regression, with scikit-learn's objective: ``C·Σ loss + |W|²/2``.

    A class's summary is its weights with its intercept appended. ``balanced`` weighs uneven classes equally.
    """

    def __init__(self, inverse_penalty: float = 10.0, balanced: bool = False) -> None:
        super().__init__()
        self.inverse_penalty, self.balanced = inverse_penalty, balanced

    def summarize(self, support: Tensor) -> Tensor:
        return _fit_episodes(support, self.inverse_penalty)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return products(queries, classes[..., :-1]) + classes[..., None, :, -1]

    def episodes(self, points: Tensor, support: Tensor, queries: Tensor, mine: bool = True) -> Scores:
        # The solver takes many small steps, so it needs larger chunks than the other heads to be efficient.
        examples = support[0].numel()
        step = max(4 * batching.chunk_size(points) // (examples * max(points.shape[1], examples)), 1)
        logits = []
        for s, q in zip(support.split(step), queries.split(step), strict=True):
            classes = self.summarize(points[s])
            for asked in batching.gathered(points, q)[0]:
                logits.append(self.compare(asked, classes[: len(asked)]))
                classes = classes[len(asked) :]
        return Scores(torch.cat(logits))

    def fit_classes(self, points: Tensor, labels: Tensor) -> Self:
        from sklearn.linear_model import LogisticRegression

        two = int(labels.max()) == 1  # scikit-learn then fits the difference of the two classes' weights.
        weighting = "balanced" if self.balanced else None
        model = LogisticRegression(C=self.inverse_penalty * (2 if two else 1), class_weight=weighting, max_iter=300)
        with warnings.catch_warnings(action="ignore"):  # Validation judges a fit that stopped early.
            model.fit(points.cpu().numpy(), labels.cpu().numpy())
        weights = torch.from_numpy(np.column_stack([model.coef_, model.intercept_])).to(points)
        self.classes = torch.cat([-weights, weights]) / 2 if two else weights
        return self


@full_precision
def _fit_episodes(support: Tensor, inverse_penalty: float) -> Tensor:
    """Solve all episodes at once: ``[..., P, S, n]`` → ``[..., P, n + 1]``.

    The weights lie in the span of the support, so Nesterov's method runs on one coefficient for each
    support point and class. Its steps are set by the condition number, and cost nothing that grows with ``n``.
    """
    ways, shots = support.shape[-3:-1]
    x = support.flatten(-3, -2)
    mean = x.mean(-2, keepdim=True)
    x = x - mean  # The intercept absorbs the mean, which would otherwise spoil the conditioning.
    kernel = x @ x.mT
    # The eighth root of a trace bounds the largest eigenvalue closely. The floor is for equal points.
    size = torch.linalg.matrix_norm(kernel, keepdim=True).clamp_min(TINY)
    top = size * torch.linalg.matrix_norm(torch.linalg.matrix_power(kernel / size, 4), keepdim=True) ** 0.25
    top = top.clamp_min(1 / inverse_penalty)
    penalty = 1 / inverse_penalty
    smoothness = top / 2 + penalty
    rate = (penalty / smoothness).sqrt()
    momentum = (1 - rate) / (1 + rate)
    targets = torch.eye(ways, device=x.device, dtype=x.dtype).repeat_interleave(shots, 1)  # [P, P·S]
    # The last column is the intercept, whose steps are scaled like those of the steepest direction.
    state = ahead = x.new_zeros(*x.shape[:-2], ways, ways * shots + 1)
    for _ in range(math.ceil(10 / float(rate.min()))):
        coefficients = ahead[..., :-1]
        error = (coefficients @ kernel + ahead[..., -1:]).softmax(-2) - targets
        gradient = torch.cat([error.add(coefficients, alpha=penalty), top * error.mean(-1, keepdim=True)], -1)
        previous, state = state, ahead - gradient / smoothness
        ahead = previous.lerp(state, 1 + momentum)
    weights = state[..., :-1] @ x
    return torch.cat([weights, state[..., -1:] - weights @ mean.mT], -1)
