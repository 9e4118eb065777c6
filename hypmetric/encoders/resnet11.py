"""A residual network of eleven convolutions, shaped to train on a laptop's processor.

Time on a CPU goes to large feature maps, so it halves the image in the first layer and again before each
residual block. It needs about a twentieth of ResNet-12's arithmetic.
"""

from itertools import pairwise

from torch import Tensor, nn

from hypmetric.encoders.convnets import GlobalMean, conv_norm

WIDTHS = (32, 64, 128, 256)


class Block(nn.Module):
    """A strided convolution, then two more beside a shortcut."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.shrink = nn.Sequential(*conv_norm(inputs, width, stride=2), nn.ReLU(inplace=True))
        conv, norm = conv_norm(width, width)
        nn.init.zeros_(norm.get_parameter("weight"))  # The block starts as its shortcut.
        self.residual = nn.Sequential(*conv_norm(width, width), nn.ReLU(inplace=True), conv, norm)

    def forward(self, x: Tensor) -> Tensor:
        x = self.shrink(x)
        y: Tensor = x + self.residual(x)
        return y.relu()


def resnet11() -> nn.Module:
    """``[B, 3, H, W]`` → ``[B, 512]``."""
    return nn.Sequential(
        *conv_norm(3, WIDTHS[0], kernel=4, stride=2),
        nn.ReLU(inplace=True),
        *(Block(*pair) for pair in pairwise(WIDTHS)),
        *conv_norm(WIDTHS[-1], 512, kernel=1),
        nn.ReLU(inplace=True),
        GlobalMean(),
    )
