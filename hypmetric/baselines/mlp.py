"""The control with one hidden layer, for classification."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hypmetric.errors import require
from hypmetric.geometry.products import coarse_products
from hypmetric.heads.base import Capabilities, Head
from hypmetric.heads.dropout import dropped
from hypmetric.heads.prototypes import products

EPOCHS, BATCH, LEAST_STEPS = 12, 256, 100


class MLPHead(Head):
    """ReLU units between the features and the classes, trained with AdamW when the classes are fitted."""

    can = Capabilities(episodes=False, incremental=False)
    hidden: Tensor  # [width, n + 1], each unit's weights and bias

    def __init__(self, dropout: float = 0.2, width: int = 512) -> None:
        super().__init__("hidden")
        require(dropout < 1 <= width, "The mlp head needs a dropout below 1, and a width of at least 1.")
        self.dropout, self.width = dropout, width

    def summarize(self, support: Tensor) -> Tensor:
        return support[..., 0, :0].detach()  # It has none: `_fit_classes` trains the whole network.

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return _affine(_affine(queries, self.hidden).relu(), classes)

    def stored_prototypes(self, width: int) -> None:
        """Its summaries are weights, and no points."""

    def _fit_classes(self, points: Tensor, labels: Tensor) -> None:
        generator = torch.Generator(points.device).manual_seed(0)
        gain = points.shape[1] ** 0.5  # Prepared features have norm 1; the layers expect entries of that size.

        def random(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, device=points.device)

        first = (2 * random(self.width, points.shape[1] + 1) - 1) / gain
        last = points.new_zeros(int(labels.max()) + 1, self.width + 1)
        hidden, output = ([part.clone().requires_grad_() for part in (w[:, :-1], w[:, -1])] for w in (first, last))
        steps = max(EPOCHS * len(points) // BATCH, LEAST_STEPS)
        optimizer = torch.optim.AdamW([*hidden, *output], 2e-3, weight_decay=0.1, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        with torch.enable_grad():
            for _ in range(steps):
                rows = torch.randint(len(points), (min(BATCH, len(points)),), generator=generator, device=points.device)
                units = coarse_products(dropped(gain * points[rows], self.dropout, generator), *hidden).relu()
                logits = coarse_products(dropped(units, self.dropout, generator), *output)
                optimizer.zero_grad()
                cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
                optimizer.step()
                schedule.step()
        self.hidden = torch.column_stack([gain * hidden[0], hidden[1]]).detach()
        self.classes = torch.column_stack(output).detach()


def _affine(x: Tensor, layer: Tensor) -> Tensor:
    return products(x, layer[:, :-1]) + layer[:, -1]
