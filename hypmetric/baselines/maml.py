"""Model-agnostic meta-learning, MAML, and its form with almost no inner loop, ANIL.

Finn, Abbeel and Levine (2017), "Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks",
https://arxiv.org/abs/1703.03400

Raghu, Raghu, Bengio and Vinyals (2020), "Rapid Learning or Feature Reuse?", https://arxiv.org/abs/1909.09157

Each episode takes a few gradient steps on its support set, the inner loop, and answers with the weights it reaches.
Training moves the starting weights so that those answers are right. MAML's steps change the encoder and a last linear
layer, and ANIL's change only that layer.

BatchNorm always normalises by the images that it is given: the support set, and then all the queries. That is how MAML
is usually run, and it makes both heads transductive. Here the last layer starts at zero, and a test takes as many steps
as training does.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad
from torch.nn.functional import cross_entropy, one_hot
from torch.nn.modules.batchnorm import _BatchNorm

from hypmetric.errors import require
from hypmetric.heads.base import Capabilities, Head, Images
from hypmetric.heads.scores import Scores
from hypmetric.runtime import limits

LAYER = ""  # The last layer's name among the weights. No weight of a network has it.

Weights = dict[str, Tensor]


class Episode(NamedTuple):
    """What an inner loop may know of an episode. Each function gives the logits under some weights."""

    of_support: Callable[[Weights], Tensor]  # → [N, P]
    of_queries: Callable[[Weights], Tensor]  # → [Q, P]
    labels: Tensor  # [N], of the support


def support_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy of logits ``[..., N, P]`` for labels ``[N]``, summed over the leading episodes.

    All classes weigh the same. In so few steps, a class with more examples would otherwise win every query.
    """
    ways = logits.shape[-1]
    class_weights = 1 / (ways * one_hot(labels, ways).sum(0).to(logits))
    every_label = labels.expand(logits.shape[:-1]).flatten()
    return cross_entropy(logits.flatten(0, -2), every_label, class_weights, reduction="sum")


def layer_means(weights: Weights) -> Tensor:
    """Return the mean of each of the ``L`` tensors of weights or of their gradients, ``[L]``."""
    return torch.stack([weight.mean() for weight in weights.values()])


@contextmanager
def batch_statistics(network: nn.Module, tracked: bool) -> Iterator[None]:
    """Have BatchNorm normalise each batch by itself. Only if ``tracked`` does it also update its running statistics."""
    layers = [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]
    before = [(layer.training, layer.track_running_stats) for layer in layers]
    for layer in layers:
        layer.training, layer.track_running_stats = True, tracked and layer.track_running_stats
    try:
        yield
    finally:
        for layer, state in zip(layers, before, strict=True):
            layer.training, layer.track_running_stats = state


class MAML(Head):
    """A linear layer that an inner loop adapts, together with the encoder.

    The tasks and ``evaluate`` call ``on_images``. On features alone only the layer could adapt, which does
    badly, so a classifier takes the run's encoder and fits its usual head.

    Args:
        dim: The feature width.
        steps: The steps of the inner loop.
        step_size: Their learning rate.
        first_order: Whether training treats the inner gradients as constants, which saves the second derivatives.
        ways: The classes of the episodes that it is trained on. With any other number, the layer starts at zero.
    """

    can = Capabilities(classification=False, transductive=True, incremental=False)
    needs_images = adapts_encoder = True

    def __init__(
        self, dim: int, steps: int = 3, step_size: float = 0.1, first_order: bool = False, ways: int = 5
    ) -> None:
        super().__init__()
        require(steps >= 1 and step_size > 0 and ways >= 2, "steps and step_size must be above 0, and ways at least 2.")
        limits.require_at_most("The steps of the inner loop", steps, limits.INNER_STEPS)
        self.steps, self.step_size, self.first_order = steps, step_size, first_order
        self.fixed_ways = ways
        self.layer = nn.Parameter(torch.zeros(ways, dim + 1))  # Each class's weights, and then its bias.

    def _start(self, ways: int) -> Tensor:
        return self.layer if ways == len(self.layer) else self.layer.new_zeros(ways, self.layer.shape[1])

    def inner_loop(self, loss: Callable[[Weights, int], Tensor], weights: Weights) -> Weights:
        """Descend a loss, which is a function of the weights and of the step's number."""
        for step in range(self.steps):
            with torch.set_grad_enabled(torch.is_grad_enabled() and not self.first_order):
                gradients = grad(loss)(weights, step)
            weights = {name: weight - self.step_size * gradients[name] for name, weight in weights.items()}
        return weights

    def adapted(self, start: Weights, episode: Episode) -> Weights:
        """Return the weights that answer an episode's queries. L2F and MeTAL change this."""
        return self.inner_loop(lambda weights, _: support_loss(episode.of_support(weights), episode.labels), start)

    def _adapted_layer(self, points: Tensor, labels: Tensor, ways: int) -> Tensor:
        """Run the inner loop on the layer alone: prepared features ``[..., N, n]`` → ``[..., P, n + 1]``."""
        start = {LAYER: self._start(ways).expand(*points.shape[:-2], -1, -1)}
        layer = self.inner_loop(lambda weights, _: support_loss(self.compare(points, weights[LAYER]), labels), start)
        return layer[LAYER]

    def summarize(self, support: Tensor) -> Tensor:
        ways, shots = support.shape[-3:-1]
        return self._adapted_layer(support.flatten(-3, -2), _labels(ways, shots, support), ways)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        gain = queries.shape[-1] ** 0.5  # Prepared features have a norm near 1. The steps suit entries of that size.
        logits: Tensor = gain * queries @ classes[..., :-1].mT + classes[..., None, :, -1]
        return logits

    def _fit_classes(self, points: Tensor, labels: Tensor) -> None:
        self.classes = self._adapted_layer(points, labels, int(labels.max()) + 1)

    def _logits(self, network: nn.Module, images: Tensor, weights: Weights) -> Tensor:
        encoder_weights = {name: weight for name, weight in weights.items() if name != LAYER}
        features = functional_call(network, encoder_weights, images)
        return self.compare(self.to_own_space(self.preparation(features)), weights[LAYER])

    def _episode(self, network: nn.Module, shown: Tensor, asked: Tensor, ways: int) -> Tensor:
        """Return logits ``[Q, P]``, for support images ``[P·S, 3, H, W]`` in the order of their classes."""
        labels = _labels(ways, len(shown) // ways, shown)
        with batch_statistics(network, tracked=False):
            if self.adapts_encoder:
                start: Weights = {**dict(network.named_parameters()), LAYER: self._start(ways)}
                of_support, of_queries = (partial(self._logits, network, images) for images in (shown, asked))
                weights = self.adapted(start, Episode(of_support, of_queries, labels))
            else:
                weights = {
                    LAYER: self._adapted_layer(self.to_own_space(self.preparation(network(shown))), labels, ways)
                }
        with batch_statistics(network, tracked=self.training):  # A classifier will need running statistics.
            return self._logits(network, asked, weights)

    def on_images(self, network: nn.Module, images: Images, support: Tensor, queries: Tensor) -> Scores:
        """Score episodes, given as the positions ``[E, P, S]`` and ``[E, Q]`` of their images, one after another."""
        episodes = zip(support, queries, strict=True)
        return Scores(
            torch.stack([self._episode(network, images(s.flatten()), images(q), len(s)) for s, q in episodes])
        )


class ANIL(MAML):
    """The same, with an inner loop that changes only the last layer."""

    adapts_encoder = False


def _labels(ways: int, shots: int, like: Tensor) -> Tensor:
    return torch.arange(ways * shots, device=like.device) // shots
