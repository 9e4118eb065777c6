"""The shortcuts that save time give what the long way gives."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from sklearn.linear_model import LogisticRegression
from torch.testing import assert_close

from hypmetric import FewShotClassifier, images
from hypmetric.baselines.logistic import LogisticHead
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.encoders.winograd import WinogradConv
from hypmetric.geometry import tangent
from hypmetric.geometry.products import inner_products
from hypmetric.heads.preparation import FeaturePreparation, Recipe


@pytest.mark.parametrize("balanced", [False, True])
def test_logistic_regression_reaches_scikit_learns_optimum_from_any_start(balanced):
    torch.manual_seed(0)
    labels = torch.arange(600).clamp(max=450) % 3
    points = (torch.randn(600, 12) + torch.eye(12)[labels]) * torch.logspace(-1, 0.5, 12) + 2
    oracle = LogisticRegression(C=3, class_weight="balanced" if balanced else None, tol=1e-9, max_iter=5000)
    expected = torch.tensor(oracle.fit(points.double(), labels).predict_proba(points)).float()
    for start in (None, LogisticHead(0.3, balanced).fit_classes(points, labels).classes):
        head = LogisticHead(3, balanced).fit_classes(points, labels, start)
        assert_close(head.classify(points).logits.softmax(-1), expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize("examples", [12, 60])
def test_one_eigendecomposition_serves_every_strength(examples):
    features, labels, spectra = torch.randn(examples, 20) * torch.arange(1, 21), torch.arange(examples) % 3, {}
    deviations = features - torch.stack([features[labels == label].mean(0) for label in labels])
    covariance = deviations.mT @ deviations
    for strength in (0.2, 0.9):
        root = FeaturePreparation().fit(Recipe(whiten=strength), features, labels, spectra=spectra)(torch.eye(20))
        product = root @ (strength * covariance + (1 - strength) * covariance.diag().mean() * torch.eye(20)) @ root
        assert_close(product / product[0, 0], torch.eye(20), atol=1e-3, rtol=0)
    assert len(spectra) == 1


def test_large_products_have_first_and_second_derivatives(monkeypatch):
    monkeypatch.setattr("hypmetric.geometry.products._onednn_is_faster", torch.backends.mkldnn.is_available)

    def derivatives(product):
        torch.manual_seed(0)
        inputs = [(torch.randn(shape) / 16).requires_grad_() for shape in ((2, 128, 256), (160, 256), (160,))]
        first = torch.autograd.grad(product(*inputs).square().sum(), inputs, create_graph=True)
        return *first, *torch.autograd.grad(sum(part.square().mean() for part in first), inputs)

    assert_close(derivatives(inner_products), derivatives(torch.nn.functional.linear), atol=1e-3, rtol=1e-3)
    x = torch.randn(2, 256, 256)
    assert_close(torch.vmap(inner_products, (0, None))(x, x[0]), x @ x[0].mT)


@pytest.mark.parametrize("reach", [1e-3, 0.1, 1.0, 2.6])
@pytest.mark.parametrize("c", [1e-4, 0.5, 3.0])
def test_the_formula_in_the_ball_gives_the_law_of_cosines_and_its_gradients(reach, c):
    torch.manual_seed(0)
    directions = torch.nn.functional.normalize(torch.randn(2, 30, 16), dim=-1)
    points = (directions * torch.linspace(0.3, 1, 30)[:, None] * reach / c**0.5).requires_grad_()
    short = tangent._in_the_ball(*tangent.pairwise_squares(*points), c)
    long = tangent.tangent_distance(points[0, :, None].double(), points[1].double(), c).float()
    assert_close(short, long, rtol=1e-5, atol=0)
    assert_close(*(torch.autograd.grad(values.sum(), points) for values in (short, long)), rtol=1e-3, atol=1e-3)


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
    fast, pixels = encoder.accelerated(), encoder.probe(32)
    assert_close(fast(pixels), encoder(pixels), atol=1e-4, rtol=1e-4)
    assert sum("_weight_values" in vars(layer) for layer in fast.modules()) == 3


def test_photos_are_decoded_side_by_side_and_keep_their_order(monkeypatch):
    paths = sorted(samples.photos(Path("photos"), ["a", "b"], 3).rglob("*.png"))
    steps, together = images.Preprocessing(8, 8), threading.Barrier(2, timeout=30)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    waiting = steps.batch(paths, lambda path: (together.wait(), images.load_image(path))[1], threads=True)
    assert torch.equal(waiting, steps.batch(paths, images.load_image))


def test_the_estimator_speaks_only_when_verbose(capsys, monkeypatch):
    monkeypatch.setattr("hypmetric.console.log.handlers", [])
    pixels, labels = samples.pictures(2, 3)
    FewShotClassifier(encoder="identity", image_size=8).fit(list(pixels), labels)
    assert not capsys.readouterr().err
    FewShotClassifier(encoder="identity", image_size=6, verbose=True).fit(list(pixels), labels)
    assert "Encoding 6 new of 6 images.\nHead: the fixed" in capsys.readouterr().err


def test_a_long_search_shows_a_bar_only_when_verbose(capsys, caplog, monkeypatch):
    monkeypatch.setattr("hypmetric.console.log.handlers", [])
    caplog.set_level("WARNING", "hypmetric")
    monkeypatch.setattr("hypmetric.predictor.validation.SLOW", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    x, labels = np.random.default_rng(0).normal(size=(12, 4)), np.arange(12) % 2
    for verbose in (False, True):
        FewShotClassifier(verbose=verbose).fit(x, labels)
        assert ("Cross-validating" in capsys.readouterr().err) == verbose


def test_screening_on_the_first_folds_still_finds_a_clearly_better_head():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 4))
    labels = np.digitize(x[:, 0], [-0.5, 2])  # Class means are poor guides to such uneven slices.
    classifier = FewShotClassifier(train_generator=False).fit(x[:1200], labels[:1200])
    assert classifier.method_ == "logistic regression"
    assert classifier.score(x[1200:], labels[1200:]) > 0.95


@pytest.mark.slow
def test_a_saved_classifier_answers_without_the_training_libraries(cli):
    samples.photos(Path("photos"), ["a", "b"], 2)
    cli("classify", "--support=photos", "--encoder=identity", "--size=8", "--save=model.pt")
    script = """
import sys
from hypmetric.experiments.main import main
assert main(["classify", "--model=model.pt", "photos"]) == 0
assert "timm" in sys.modules
assert not (found := {"lightning", "wandb", "sklearn", "scipy.optimize"} & set(sys.modules)), found
"""
    subprocess.run([sys.executable, "-c", script], check=True)
