"""Deep Subspace Networks.

Simon, Koniusz, Nock and Harandi (2020), "Adaptive Subspaces for Few-Shot Learning",
https://openaccess.thecvf.com/content_CVPR_2020/html/Simon_Adaptive_Subspaces_for_Few-Shot_Learning_CVPR_2020_paper.html

Where ProtoNet has a point for each class, this has a subspace through that point, along the directions in which the
class's examples vary most. A query belongs to the nearest subspace.

The paper's loss that keeps the subspaces apart trains the encoder, so it has no part here. At one shot its authors add
each image's mirror image. Features have none, so at one shot this is the nearest prototype.
"""

import torch
from torch import Tensor

from hypmetric.baselines.several_vectors import SeveralVectors, products_with_each
from hypmetric.errors import require
from hypmetric.geometry.numerics import full_precision, norm
from hypmetric.geometry.tangent import pairwise_squares


class SubspaceHead(SeveralVectors):
    """A class's summary is its mean, followed by at most ``directions`` orthonormal vectors.

    ``S`` examples span ``S - 1`` directions. The paper keeps them all, which makes 4 at its five shots.
    """

    def __init__(self, directions: int = 4) -> None:
        super().__init__()
        require(directions >= 0, f"directions must be 0 or more, not {directions}.")
        self.directions = directions

    def summarize(self, support: Tensor) -> Tensor:
        shots, dim = support.shape[-2:]
        mean = support.mean(-2, keepdim=True)
        count = min(self.directions, shots - 1, dim - 1)  # A subspace that filled the space would hold every query.
        return torch.cat([mean, principal_directions(support, count)], -2) if count else mean

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        means, bases = classes[..., 0, :], classes[..., 1:, :]
        to_means = pairwise_squares(queries, means)[2]
        offsets = (bases * means[..., None, :]).sum(-1)
        along = products_with_each(queries, bases) - offsets[..., None, :, :]  # Coordinates in each subspace.
        return along.square().sum(-1) - to_means  # By Pythagoras, this is minus the squared distance to the subspace.


@full_precision
def principal_directions(points: Tensor, count: int) -> Tensor:
    """Return the unit vectors ``[..., count, n]`` along which points ``[..., S, n]`` vary most.

    Where the points span fewer directions, as repeated images do, the rest are zero vectors.
    """
    if points.device.type == "mps":  # It has neither `qr` nor `eigh`.
        return principal_directions(points.cpu(), count).to(points.device)
    deviations = points - points.mean(-2, keepdim=True)
    if deviations.shape[-2] > deviations.shape[-1]:
        deviations = torch.linalg.qr(deviations).R  # These n rows have the same principal directions.
    spreads, mixtures = torch.linalg.eigh(deviations @ deviations.mT)  # The largest come last.
    directions = mixtures[..., -count:].mT @ deviations
    rounding = 10 * torch.finfo(points.dtype).eps * points.square().sum((-2, -1), keepdim=True)
    return torch.where(spreads[..., -count:, None] > rounding, directions / norm(directions), 0)
