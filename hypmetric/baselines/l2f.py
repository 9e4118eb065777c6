"""Learning to forget, L2F: MAML whose starting weights are first attenuated for the episode.

Baik, Hong and Lee (2020), "Learning to Forget for Meta-Learning", https://arxiv.org/abs/1906.05895

One start cannot suit every episode. So a small network reads the mean of the support's gradient in each tensor of
weights, and gives that tensor a factor from 0 to 1. The inner loop goes on from there. The authors keep BatchNorm's
weights out of the inner loop. Here it has all the weights, as our MAML's does.
"""

import torch
from torch import nn
from torch.func import grad

from hypmetric.baselines.maml import MAML, Episode, Weights, layer_means, support_loss


class L2F(MAML):
    """It has MAML's arguments."""

    def take_network(self, network: nn.Module) -> None:
        layers = len(list(network.parameters())) + 1
        self.attenuator = nn.Sequential(nn.Linear(layers, layers), nn.ReLU(), nn.Linear(layers, layers), nn.Sigmoid())

    def adapted(self, start: Weights, episode: Episode) -> Weights:
        with torch.no_grad():  # The gradients only describe the episode. Training does not pass through them.
            gradients = grad(lambda weights: support_loss(episode.of_support(weights), episode.labels))(start)
        factors = self.attenuator(layer_means(gradients))
        attenuated = {name: factor * start[name] for name, factor in zip(start, factors, strict=True)}
        return super().adapted(attenuated, episode)
