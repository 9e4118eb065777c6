"""Published encoders see what their own libraries would show them."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch.testing import assert_close

from hypmetric import FewShotClassifier, InputError
from hypmetric.encoders import published
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.encoder import Encoder, Normalize
from hypmetric.encoders.settings import EncoderSettings

PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)).resize((600, 400))
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TINY |= {"image_size": 32, "patch_size": 8}


def prepared(steps):
    return Normalize(steps)(steps.batch([PHOTO]))


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_timm_weights_get_their_crop_mode(mode):
    name = next(n for n in timm.list_pretrained() if timm.get_pretrained_cfg(n).crop_mode == mode)
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
    expected = timm.data.create_transform(**config)(PHOTO)[None]
    assert (prepared(published.timm_description(name, [])[0]) - expected).abs().mean() < 0.005


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in ("ViT", "Siglip", "DINOv3ViT", "CLIP", "Bit", "DeiT", "ConvNext")),
        ("MobileViT", {"size": 288}),
        ("ViT", {"size": 64}),
        ("ConvNext", {"size": 224}),
    ],
)
def test_hugging_face_models_get_what_their_processor_gives(kind, settings):
    name = f"{kind}ImageProcessor"
    processor = getattr(transformers, name if hasattr(transformers, name) else f"{name}Fast")(**settings)
    expected = processor(PHOTO, return_tensors="pt").pixel_values
    assert (prepared(published._processors_steps(processor.to_dict())) - expected).abs().mean() < 0.02


@pytest.mark.parametrize(("kind", "drawn"), [("Dinov2", False), ("CLIPVision", True)])
def test_a_stored_model_draws_weights_only_if_its_file_lacks_some(kind, drawn, monkeypatch):
    getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**TINY)).save_pretrained("model")
    transformers.ViTImageProcessor(size=32).save_pretrained("model")
    encoder, draws = build_encoder(EncoderSettings("./model")), []
    monkeypatch.setattr(transformers.PreTrainedModel, "initialize_weights", lambda model: draws.append(model))
    assert torch.equal(Encoder.from_stored(encoder.stored())(encoder.probe(2)), encoder(encoder.probe(2)))
    assert bool(draws) == drawn


@pytest.mark.parametrize("kind", ["ViTMAE", "IJepa"])
def test_models_with_no_pooled_output_see_the_whole_image(kind):
    config = getattr(transformers, f"{kind}Config")(**TINY)
    model = getattr(transformers, f"{kind}Model")(config).eval()
    model.save_pretrained("model")
    transformers.ViTImageProcessor(size=32).save_pretrained("model")
    encoder, model.config.mask_ratio = build_encoder(EncoderSettings("./model")), 0.0
    tokens = model(encoder.normalize(images := encoder.probe(2))).last_hidden_state
    for built in (encoder, Encoder.from_stored(encoder.stored())):
        assert_close(built(images), tokens[:, 0] if kind == "ViTMAE" else tokens.mean(1), atol=1e-5, rtol=1e-4)
    if kind == "IJepa":  # A model of format 1 keeps the features that it was fitted to.
        del (stored := encoder.stored())["spec"]["options"][published.AVERAGED]
        assert_close((old := Encoder.from_stored(stored))(images), tokens[:, 0])
        assert old.fingerprint() != encoder.fingerprint()


def test_an_encoder_with_two_answers_is_refused():
    class Noisy(torch.nn.Flatten):
        def forward(self, images):
            return torch.nn.functional.dropout(super().forward(images))

    with pytest.raises(InputError, match="two different answers"):
        FewShotClassifier(encoder=Noisy(), image_size=8).fit([PHOTO, PHOTO.rotate(90)], [0, 1])


@pytest.mark.parametrize("source", ["local-dir:folder", "hf-hub:owner/name@main"])
def test_timms_own_sources_load_and_are_rebuilt_without_them(source, tmp_path, monkeypatch):
    model = timm.create_model("test_vit", depth=1).eval()
    timm.models._hub.save_for_hf(model, "folder", model_args={"depth": 1}, safe_serialization=True)
    monkeypatch.setattr(timm.models._hub, "hf_hub_download", lambda repo_id, filename, **_: f"folder/{filename}")
    encoder = build_encoder(EncoderSettings(source))
    (tmp_path / "folder").rename(tmp_path / "gone")
    expected = model.forward_head(model.forward_features(encoder.normalize(encoder.probe())), pre_logits=True)
    assert_close(Encoder.from_stored(encoder.stored())(encoder.probe()), expected)


def test_fit_decides_what_is_seen_of_a_wide_image():
    banner = Image.new("RGB", (32, 8))
    banner.paste("white", (0, 0, 8, 8))
    seen = {}
    for fit in ("crop", "squash", "pad"):
        steps = build_encoder(EncoderSettings("identity", 8, fit=fit)).spec.preprocessing
        seen[fit] = steps.pixels(banner)[0]
    assert (seen["crop"].max(), seen["squash"][:, 0].min(), seen["pad"][3, 0]) == (0, 255, 255)
    assert seen["pad"][0].tolist() == [124] * 8
