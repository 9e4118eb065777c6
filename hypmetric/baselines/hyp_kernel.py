"""Hyperbolic kernels.

Fang, Harandi and Petersson (2021), "Kernel Methods in Hyperbolic Spaces",
https://openaccess.thecvf.com/content/ICCV2021/papers/Fang_Kernel_Methods_in_Hyperbolic_Spaces_ICCV_2021_paper.pdf

The logarithmic map carries the Poincaré ball to its tangent space at the origin. A Euclidean kernel there is a positive
definite kernel of the ball, and it takes the place of the distance in ProtoNet.

The paper trains the encoder through the kernel. With the encoder frozen only the order of the classes matters. The
paper's Laplace kernels order them as the RBF kernel does, and its binomial kernel as the tangent kernel does, so these
two stand for all.

Not confirmed against the paper are the default curvature, that a prototype is the plain mean in the ball, and that
features are taken as points of the ball. The exponential map would only be undone by the kernel's logarithmic map.
"""

from typing import Literal

from torch import Tensor

from hypmetric.errors import require
from hypmetric.geometry.ball import logmap0, project
from hypmetric.geometry.spaces import Space
from hypmetric.geometry.tangent import pairwise_squares
from hypmetric.heads.base import Head
from hypmetric.heads.prototypes import products


class HyperbolicKernelHead(Head):
    """The logit is the ``tangent`` kernel, or the logarithm of the ``rbf`` kernel, of a query and a prototype."""

    def __init__(self, kernel: Literal["rbf", "tangent"] = "rbf", curvature: float = 0.1) -> None:
        super().__init__()
        require(kernel in ("rbf", "tangent"), f"kernel must be rbf or tangent, not {kernel!r}.")
        require(curvature > 0, f"curvature must be above 0, not {curvature}.")
        self.kernel, self.curvature = kernel, curvature
        self.embedding_space = Space(curvature, tangent=True)

    def summarize(self, support: Tensor) -> Tensor:
        return logmap0(project(support, self.curvature).mean(-2), self.curvature)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        tangents = logmap0(project(queries, self.curvature), self.curvature)
        return products(tangents, classes) if self.kernel == "tangent" else -pairwise_squares(tangents, classes)[2]
