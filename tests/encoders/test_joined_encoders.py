"""Encoders that join stages and networks."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import samples
import timm
import torch
from conftest import CLASSIFICATION, results_of
from torch.nn.functional import interpolate, normalize
from torch.testing import assert_close
from torchvision.transforms.functional import normalize as standardize

from hypmetric import ClassificationTask, FewShotClassifier, InputError
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.compiling import compiled
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.joined import Part
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.heads.preparation import FeaturePreparation, Preparation


def test_each_block_is_its_stages_mean_at_its_weight(tiny_networks):
    resnet, dino = tiny_networks
    encoder = build_encoder(EncoderSettings("resnet18.a1_in1k[3=0.5, out] + facebook/dinov2-small@0.5[1=2]", 84))
    images = encoder.probe(3)
    seen = standardize(images / 255, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    third = torch.nn.Sequential(*list(resnet.children())[:7])(seen)
    small = interpolate(images / 255, 42, mode="bicubic", antialias=True)
    first_layer = dino.encoder.layer[0](dino.embeddings((small - 0.5) / 0.25))
    patches = dino.layernorm(first_layer[0] if isinstance(first_layer, tuple) else first_layer)[:, 1:]
    blocks = [0.5 * normalize(third.mean((2, 3))), normalize(resnet(seen)), 2 * normalize(patches.mean(1))]
    assert encoder.blocks == tuple(zip([block.shape[1] for block in blocks], (0.5, 1, 2), strict=True))
    for form in (encoder, compiled(encoder, "float32", 4), Encoder.from_stored(encoder.stored())):
        assert_close(form(images), torch.cat(blocks, 1), atol=1e-4, rtol=1e-3)


def test_blocks_are_centred_and_weighted_whatever_their_offset_and_scale():
    x, labels = torch.randn(30, 10), torch.arange(30) % 3
    steps = Preparation(centre=True, blocks=((4, 1.0), (6, 0.5)))
    moved = torch.cat([50 * x[:, :4] + 7, x[:, 4:] - 3], 1)
    plain, other = (FeaturePreparation().fit(steps, each, labels)(each) for each in (x, moved))
    assert_close(plain, other, atol=1e-4, rtol=1e-4)
    assert_close(plain[:, :4].norm(dim=1), 2 * plain[:, 4:].norm(dim=1))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("conv4[out,", "Write it like this"),
        ("conv4[last]", "Write it like this"),
        ("conv4 + ", "Write it like this"),
        ("conv4[4=0]", "must be above 0"),
        ("conv4 + conv4@168", "a share of encoder.size"),
        ("conv4[99]", "lacks one of those stages"),
    ],
)
def test_a_wrong_name_is_explained(name, words):
    with pytest.raises(InputError, match=words):
        _ = build_encoder(EncoderSettings(name, 16, pretrained=False)).dim


def test_a_dark_photo_of_little_contrast_is_shrunk_accurately_in_bfloat16():
    seen = []

    class Watching(torch.nn.Sequential):
        def forward(self, images):
            seen.append(images)
            return images.flatten(1), []

    part = Part(lambda pixels: pixels / 58 - 2, torch.nn.Identity(), {"out": 1}, (32, 24))
    part.stages = Watching()
    pixels = 10 + torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 6
    part(pixels)
    with torch.autocast("cpu", torch.bfloat16):
        part(pixels)
    exact, rounded = seen
    assert (rounded - exact).std() < 0.02 * exact.std()


def test_a_run_pretrains_one_network_and_joins_its_stages(cli):
    flags = [*CLASSIFICATION, "--pretrain.epochs=1", "--pretrain.steps_per_epoch=2", "--pretrain.precision=32-true"]
    cli("fit", *flags, "--encoder.name=lenet", "--run_dir=plain")
    assert "Reusing the pretrained" in cli("run", *flags, "--encoder.name=lenet[out, 4=0.5]", "--run_dir=run").err
    assert results_of("run")["preparation"]["cosine"]["blocks"] == [[128, 1], [20, 0.5]]
    plain, joined = (ClassificationTask.load_from_checkpoint(run).encoder for run in ("plain", "run"))
    assert_close(joined(plain.probe(2))[:, :128], normalize(plain(plain.probe(2))), atol=1e-5, rtol=1e-4)


def test_the_default_for_photos_is_the_pair_and_a_named_encoder_stays_plain(cli, tiny_networks):
    images, labels = samples.pictures(3, 2)
    default, named = (FewShotClassifier(image_size=32, **given) for given in ({}, {"encoder": "resnet18.a1_in1k"}))
    assert (default.fit(images, labels).n_features_in_, named.fit(images, labels).n_features_in_) == (368, 96)
    samples.photos(Path("photos"), ["a", "b"], 8)
    quick = ["--encoder.size=32", "--analysis=false", "--trainer.max_epochs=1", "--model.controls=[cosine]"]
    cli("run", "folder", "--data.root=photos", *quick, "--run_dir=run")
    assert (results_of("run")["encoder"]["name"], results_of("run")["encoder"]["dim"]) == ("resnet18_dinov2", 368)
    assert json.loads(next(Path("cache/features").glob("*/about.json")).read_text())["about"].startswith("resnet18_")


def test_without_the_default_encoder_no_weaker_one_takes_its_place(cli, refused, tiny_resnet):
    samples.photos(Path("photos"), ["a", "b"], 2)
    command = ["classify", "--support=photos", "--size=32", "--save=m.pt"]
    message = refused(*command)
    assert ("facebook/dinov2-small" in message, Path("m.pt").exists()) == (True, False)
    cli(*command, *re.search(r"--encoder \w+", message)[0].split())
    np.testing.assert_array_equal(FewShotClassifier.load("m.pt").predict(samples.pictures(2, 2)[0]), [*"aabb"])
