"""The fast way to extract features gives what the plain way gives."""

import threading
from pathlib import Path

import pytest
import samples
import torch
from torch.testing import assert_close

from hypmetric.encoders.acceleration import accelerated
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.networks.winograd import WinogradConv
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.images.decoding import load_image
from hypmetric.images.preprocessing import Preprocessing


@pytest.mark.parametrize("shape", [(4, 4), (5, 5), (7, 7), (8, 8), (4, 6), (9, 9)])
@pytest.mark.parametrize("bias", [False, True])
def test_winograds_convolution_is_the_ordinary_one(shape, bias):
    layer, maps = WinogradConv(256, 7, 3, padding=1, bias=bias).requires_grad_(False), torch.randn(32, 256, *shape)
    assert_close(layer(maps), torch.conv2d(maps, layer.weight, layer.bias, padding=1), atol=5e-5, rtol=0)
    assert ("_weight_values" in vars(layer)) == (shape not in ((4, 6), (9, 9)))


def test_only_ordinary_convolutions_are_replaced():
    assert WinogradConv.suits(torch.nn.Conv2d(256, 8, 3, padding=1))
    for other in ({"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}, {"padding": 0}):
        assert not WinogradConv.suits(torch.nn.Conv2d(256, 8, 3, **{"padding": 1} | other))


def test_a_whole_batch_gets_the_plain_networks_features():
    encoder = build_encoder(EncoderSettings("resnet18", 64, pretrained=False))
    for name, weight in encoder.named_parameters():
        if name.endswith("bn2.weight"):
            weight.fill_(1)  # timm starts them at 0, which would hide the convolutions before them.
    fast, pixels = accelerated(encoder), encoder.probe(32)
    assert_close(fast(pixels), encoder(pixels), atol=1e-4, rtol=1e-4)
    assert sum("_weight_values" in vars(layer) for layer in fast.modules()) == 3


def test_photos_are_decoded_side_by_side_and_keep_their_order(monkeypatch):
    paths = sorted(samples.photos(Path("photos"), ["a", "b"], 3).rglob("*.png"))
    steps, together = Preprocessing(8, 8), threading.Barrier(2, timeout=30)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    waiting = steps.batch(paths, lambda path: (together.wait(), load_image(path))[1], threads=True)
    assert torch.equal(waiting, steps.batch(paths, load_image))
