"""Meta-learning with a task-adaptive loss, MeTAL: MAML whose inner loop also descends two learned losses.

Baik, Choi, Kim, Cho, Min and Lee (2021), "Meta-Learning with Task-Adaptive Loss Function for Few-Shot Learning",
https://arxiv.org/abs/2110.03909

Each step has a small network that turns the state of an example into its loss, and another for a query, which needs no
label. As in the authors' code, both are added to the cross-entropy. They pass the support and the queries through
BatchNorm together, and keep its weights out of the inner loop. Here both are as in our MAML.
"""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import one_hot

from hypmetric.baselines.maml import MAML, Episode, Weights, layer_means, support_loss
from hypmetric.errors import require
from hypmetric.geometry.numerics import TINY

TENSORS = 4  # The weights and the biases of a loss network's two layers.


def _two_layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, inputs), nn.ReLU(), nn.Linear(inputs, outputs))


def _standardised(state: Tensor) -> Tensor:
    return (state - state.mean()) / (state.std() + TINY)  # All of a state's entries could be equal.


class LearnedLoss(nn.Module):
    """A network from an image's state to its loss. An adapter first scales and shifts its weights for the episode."""

    def __init__(self, of_image: int, of_episode: int) -> None:
        super().__init__()
        self.network, self.adapter = _two_layers(of_image, 1), _two_layers(of_episode, 2 * TENSORS)
        self.gates = nn.Parameter(torch.zeros(2 * TENSORS))  # At 0 the adapter changes nothing.

    def forward(self, of_images: Tensor, of_episode: Tensor) -> Tensor:
        """Return the mean loss of images with the states ``[N, of_image]``, in an episode with ``[of_episode]``."""
        scales, shifts = (self.gates * self.adapter(of_episode)).chunk(2)
        weights = {
            name: (1 + scale) * weight + shift
            for (name, weight), scale, shift in zip(self.network.named_parameters(), scales, shifts, strict=True)
        }
        losses: Tensor = functional_call(self.network, weights, of_images)
        return losses.mean()


class MeTAL(MAML):
    """It has MAML's arguments. Its losses read the logits, so it scores only episodes of its own ``ways``."""

    needs_fixed_ways = True

    def take_network(self, network: nn.Module) -> None:
        layers, ways, steps = len(list(network.parameters())) + 1, len(self.layer), range(self.steps)
        self.support_losses = nn.ModuleList(LearnedLoss(1 + layers + 2 * ways, 1 + layers) for _ in steps)
        self.query_losses = nn.ModuleList(LearnedLoss(layers + ways + 1, layers + ways + 1) for _ in steps)

    def adapted(self, start: Weights, episode: Episode) -> Weights:
        def loss(weights: Weights, step: int) -> Tensor:
            means = layer_means(weights)
            of_support = self._support_loss(step, means, episode.of_support(weights), episode.labels)
            return of_support + self._query_loss(step, means, episode.of_queries(weights))

        return self.inner_loop(loss, start)

    def _support_loss(self, step: int, means: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        """An example's state is the cross-entropy, the weights' means, its logits ``[N, P]`` and its label."""
        ways = logits.shape[-1]
        require(ways == self.fixed_ways, f"This MeTAL scores {self.fixed_ways} ways, not {ways}. Train one for those.")
        plain = support_loss(logits, labels)
        of_episode = torch.cat([plain[None], means])
        states = torch.cat([of_episode.expand(len(logits), -1), logits, one_hot(labels, ways).to(logits)], -1)
        learned: Tensor = self.support_losses[step](_standardised(states), _standardised(of_episode))
        return plain + learned

    def _query_loss(self, step: int, means: Tensor, logits: Tensor) -> Tensor:
        """A query's state is the weights' means, its logits ``[Q, P]``, and minus their entropy."""
        sureness = (logits.softmax(-1) * logits.log_softmax(-1)).sum(-1, keepdim=True)
        states = _standardised(torch.cat([means.expand(len(logits), -1), logits, sureness], -1))
        learned: Tensor = self.query_losses[step](states, states.mean(0))
        return learned
