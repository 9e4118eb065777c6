"""The callbacks that count curvatures and hard queries."""

import subprocess
import sys

import torch

from hypmetric.callbacks import CurvatureHistogram, HardPairRatio


def test_callbacks_count_without_reading_values_on_the_host():
    outputs = {
        "curvature": torch.tensor([[0.0, 0.5], [1.0, 0.6], [torch.nan] * 2]),
        "hard": torch.tensor([1, 1, 0]) > 0,
    }
    for callback, expected in ((CurvatureHistogram(bins=4), [1, 0, 2, 1]), (HardPairRatio(), [2, 3])):
        assert callback.count(outputs).tolist() == expected
        for _ in range(2):  # A meta tensor has no values, so any transfer would raise.
            callback.add("train", {name: tensor.to("meta") for name, tensor in outputs.items()})


def test_the_package_gives_its_callbacks():
    code = "import hypmetric; hypmetric.callbacks.HardPairRatio(), hypmetric.callbacks.CurvatureHistogram()"
    subprocess.run([sys.executable, "-c", code], check=True)
