import argparse
import json
from dataclasses import replace

import pytest
import torch
from conftest import CLASSIFICATION, FEW, QUICK, results_of
from torch.nn import functional
from torch.testing import assert_close

from hypmetric import InputError
from hypmetric.encoders.augmentation import augment
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.compiling import compiled
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.fingerprint import fingerprint_of
from hypmetric.encoders.networks import published
from hypmetric.encoders.settings import EncoderSettings


@pytest.mark.parametrize(
    ("name", "size", "width"),
    [
        ("lenet", 28, 128),
        ("conv4", 84, 1600),
        ("resnet11", 32, 768),
        ("resnet11[out, 5]", 32, 896),
        ("resnet12[out, 2]", 16, 640),
        ("resnet18[out, 2]", 32, 640),
        ("resnet12", 16, 512),
        ("resnet12_wide", 16, 640),
        ("wrn28_2", 16, 128),
        ("resnet18", 32, 512),
        ("mobilenetv3_small_050", 32, 1024),
        ("test_vit", 32, 64),
    ],
)
def test_width_freezing_compiling_and_storing(name, size, width):
    encoder = build_encoder(EncoderSettings(name, size, pretrained=False))
    for module in encoder.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.weight.uniform_(0.5, 1)
    images, before = encoder.probe(3), fingerprint_of(encoder)
    features = encoder.train()(images)
    assert features.shape == (3, width) == (3, encoder.dim)
    assert not features.requires_grad
    assert fingerprint_of(encoder) == before
    assert_close(encoder(images[:1]), features[:1], atol=1e-4, rtol=1e-3)
    if name != "identity":
        assert_close(compiled(encoder, "float32", 4)(images), features, atol=1e-4, rtol=1e-3)
    assert torch.equal(Encoder.from_stored(encoder.stored())(images), features)


def foreign_weights(prefix, block):
    """A narrow ResNet-12 under another project's names, and that network written out as functions."""
    weights, widths = {}, (3, 4, 6, 8, 10)
    for layer in range(1, 5):
        for conv, norm, kernel in (
            ("conv1", "bn1", 3),
            ("conv2", "bn2", 3),
            ("conv3", "bn3", 3),
            ("downsample.0", "downsample.1", 1),
        ):
            inputs = widths[layer - 1] if conv in ("conv1", "downsample.0") else widths[layer]
            weights[f"{prefix}layer{layer}.{block}{conv}.weight"] = (
                torch.randn(widths[layer], inputs, kernel, kernel) / 6
            )
            for name in ("running_mean", "running_var", "weight", "bias"):
                weights[f"{prefix}layer{layer}.{block}{norm}.{name}"] = torch.rand(widths[layer]) + 0.2

    def step(x, layer, conv, norm):
        at = f"{prefix}layer{layer}.{block}"
        x = functional.conv2d(x, weights[f"{at}{conv}.weight"], padding="same")
        return functional.batch_norm(
            x, *(weights[f"{at}{norm}.{n}"] for n in ("running_mean", "running_var", "weight", "bias"))
        )

    def network(x):
        for layer in range(1, 5):
            y = functional.leaky_relu(step(x, layer, "conv1", "bn1"), 0.1)
            y = step(functional.leaky_relu(step(y, layer, "conv2", "bn2"), 0.1), layer, "conv3", "bn3")
            x = functional.max_pool2d(functional.leaky_relu(y + step(x, layer, "downsample.0", "downsample.1"), 0.1), 2)
        return x.mean((2, 3))

    return weights, network


A = ([120.39586422, 115.59361427, 104.54012653], [70.68188272, 68.27635443, 72.54505529])
B = ([0.485 * 255, 0.456 * 255, 0.406 * 255], [0.229 * 255, 0.224 * 255, 0.225 * 255])


@pytest.mark.parametrize(
    ("preset", "container", "prefix", "block", "extra", "sizes", "statistics", "bgr"),
    [
        ("feat_mini", "params", "encoder.", "0.", "fc.weight", (84, 92), A, False),
        ("feat_tiered", "state_dict", "encoder.module.", "0.", "slf_attn.w_qs.weight", (84, 84), A, True),
        ("rfs_mini", "model", "", "0.", "classifier.weight", (84, 84), A, False),
        ("rfs_tiered", "model", "module.", "0.", "module.classifier.bias", (84, 84), A, True),
        ("meta_baseline", "model_sd", "encoder.", "", "temp", (80, 80), B, False),
    ],
)
def test_published_resnet12_checkpoints(preset, container, prefix, block, extra, sizes, statistics, bgr):
    weights, network = foreign_weights(prefix, block)
    contents = {"model": "meta-baseline", "opt": argparse.Namespace(lr=1), container: {**weights, extra: torch.ones(1)}}
    contents |= {"config": {"train_dataset": "tiered-imagenet"}} if preset == "meta_baseline" else {}
    torch.save(contents, "theirs.pth")
    settings = EncoderSettings(checkpoint="theirs.pth", preset=preset)
    encoder = build_encoder(settings)
    images, (mean, std) = encoder.probe(), (torch.tensor(values).view(3, 1, 1) for values in statistics)
    assert (encoder.spec.preprocessing.size, encoder.spec.preprocessing.resize) == sizes
    known = {"mini": ("mini_imagenet",), "tiered": ("tiered_imagenet",), "baseline": ("tiered_imagenet",)}
    assert encoder.spec.trained_sets == known[preset.partition("_")[2]]
    assert_close(encoder(images), network(((images.flip(1) if bgr else images) - mean) / std), atol=1e-4, rtol=1e-4)
    del contents[container][f"{prefix}layer3.{block}bn2.bias"]
    torch.save(contents, "theirs.pth")
    with pytest.raises(InputError, match=r"does not fit ResNet-12 at layer3\.bn2\.bias"):
        build_encoder(settings)
    with pytest.raises(InputError, match=r"Check encoder\.preset"):
        build_encoder(EncoderSettings(checkpoint="theirs.pth", preset="rfs_mini" if "feat" in preset else "feat_mini"))


def test_a_hugging_face_model_loads_and_is_rebuilt_without_its_files(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    model = Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=42)).eval()
    model.save_pretrained(tmp_path / "dino")
    processor = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "size": {"shortest_edge": 48}, "crop_size": 42}
    (tmp_path / "dino/preprocessor_config.json").write_text(json.dumps(processor))
    encoder = build_encoder(EncoderSettings(str(tmp_path / "dino"), 28))
    (tmp_path / "dino").rename(tmp_path / "gone")
    images = encoder.probe(2)
    assert_close(Encoder.from_stored(encoder.stored())(images), model((images / 255 - 0.5) / 0.25).pooler_output)
    assert not encoder.spec.imagenet_labels


def test_imagenet_weights_on_mini_imagenet_are_marked(cli, tiny_data, monkeypatch):
    create = published.timm_network
    monkeypatch.setattr(published, "timm_network", lambda name, options, pretrained=False: create(name, options))
    flags = [
        "--encoder.name=test_resnet.r160_in1k",
        "--encoder.size=8",
        "--pretrain.epochs=0",
        "--data.queries=2",
        "--data.train_queries=2",
    ]
    outcome = cli(
        "run", "mini_imagenet_1shot", f"--data.root={tiny_data}/mini_imagenet", *flags, *QUICK, *FEW, "--run_dir=run"
    )
    assert "not few-shot results" in outcome.err
    assert "not few-shot results" in outcome.out
    assert results_of("run")["leakage"] is True


def test_shifts_and_flips_move_whole_pixels():
    torch.manual_seed(0)
    image = torch.randint(256, (1, 3, 16, 16), dtype=torch.uint8)
    assert_close(augment(image, "none", 16), image.float(), atol=0.01, rtol=0)
    windows = [
        view[0, :, y : y + 12, x : x + 12] for view in (image, image.flip(3)) for y in range(5) for x in range(5)
    ]
    moved = augment(image.expand(60, -1, -1, -1), "flip", 16)[:, :, 2:14, 2:14]
    errors = (moved[:, None] - torch.stack(windows)).abs().amax((2, 3, 4)).min(1)
    assert errors.values.max() < 0.01
    assert len(errors.indices.unique()) > 20


def test_mirrored_features_are_the_mean_of_both_views():
    plain = build_encoder(EncoderSettings("conv4", 16, pretrained=False))
    both, images = Encoder(replace(plain.spec, mirror=True), plain.network), plain.probe(2)
    assert_close(Encoder.from_stored(both.stored())(images), (plain(images) + plain(images.flip(3))) / 2)
    assert fingerprint_of(both) != fingerprint_of(plain)


def test_settings_for_extraction_reuse_the_pretrained_encoder(cli):
    pretraining = [
        "--encoder.name=resnet11",
        "--pretrain.epochs=1",
        "--pretrain.steps_per_epoch=2",
        "--pretrain.sizes=[16]",
    ]
    command = ["run", *CLASSIFICATION, *pretraining, "--data.train_images=8", "--trainer.max_epochs=1"]
    cli(*command, "--pretrain.precision=32-true", "--run_dir=plain")
    again = cli(
        *command, "--pretrain.precision=32-true", "--encoder.size=12", "--encoder.mirror=true", "--run_dir=both"
    )
    assert all(words in again.err for words in ("Reusing the pretrained encoder", "Encoding"))
    assert (results_of("both")["preprocessing"]["size"], results_of("both")["encoder"]["mirror"]) == (12, True)
