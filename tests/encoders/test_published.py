"""Published encoders see what their own libraries would show them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize
from torch.testing import assert_close

from hypmetric import FewShotClassifier, InputError
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.encoder import Encoder, Normalize
from hypmetric.encoders.fingerprint import fingerprint_of
from hypmetric.encoders.networks import published
from hypmetric.encoders.networks.processors import processors_steps
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.images.preprocessing import Preprocessing

PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)).resize((600, 400))
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TINY |= {"image_size": 32, "patch_size": 8}


def processor_of(kind, **settings):
    name = f"{kind}ImageProcessor"
    return getattr(transformers, name if hasattr(transformers, name) else f"{name}Fast")(**settings)


def save_model(kind, config, processor, folder="model"):
    """With weights of a size at which every layer matters."""
    torch.manual_seed(0)
    model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**config)).eval()
    for name, values in model.named_parameters():
        torch.nn.init.normal_(values, float(values.dim() == 1 and name.endswith("weight")), 0.2)
    for layer in model.modules():
        layer.momentum = 1.0  # BatchNorm takes the statistics of the next batch.
    model.train()(**processor([PHOTO.rotate(angle) for angle in (0, 90, 180)], return_tensors="pt"))
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return model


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
        *((kind, {}) for kind in ("ViT", "Siglip", "DINOv3ViT", "CLIP", "Bit", "DeiT", "ConvNext", "Levit")),
        ("EfficientNet", {"size": 64, "resample": 3}),
        ("MobileViT", {"size": 288}),
        ("ViT", {"size": 64}),
        ("ConvNext", {"size": 224}),
    ],
)
def test_hugging_face_models_get_what_their_processor_gives(kind, settings):
    processor = processor_of(kind, **settings)
    expected = processor(PHOTO, return_tensors="pt").pixel_values
    assert (prepared(processors_steps(processor)) - expected).abs().mean() < 0.02


CVT = {"embed_dim": [8, 8, 16], "num_heads": [1, 1, 2], "depth": [1, 2, 3]}
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 1.0, "hidden_dim": 128}
LEVIT = {"image_size": 64, "hidden_sizes": [16, 32, 48], "depths": [1] * 3, "key_dim": [8] * 3}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2}


@pytest.mark.parametrize(
    ("kind", "config", "processor", "pooled"),
    [
        ("Cvt", CVT, ("ConvNext", {"size": 64}), lambda output: output.cls_token_value[:, 0]),
        ("EfficientNet", EFFICIENT, ("EfficientNet", {"size": 64, "resample": 3}), lambda output: output.pooler_output),
        ("Levit", LEVIT, ("Levit", {"size": 64, "crop_size": 64}), lambda output: output.pooler_output),
    ],
)
def test_features_are_those_of_the_models_own_processor_and_pooling(kind, config, processor, pooled):
    model = save_model(kind, config, processor := processor_of(processor[0], **processor[1]))
    expected = pooled(model(**processor([PHOTO, PHOTO.rotate(180)], return_tensors="pt"))).flatten(1)
    encoder = build_encoder(EncoderSettings("./model"))
    for built in (encoder, Encoder.from_stored(encoder.stored())):
        features = built(built.spec.preprocessing.batch([PHOTO, PHOTO.rotate(180)]))
        assert (features - expected).norm() < 0.1 * (expected[0] - expected[1]).norm()


@pytest.mark.parametrize(
    ("kind", "config", "leading", "norm"),
    [
        ("Beit", TINY, 1, None),
        ("SiglipVision", TINY, 0, "post_layernorm"),
        ("Swin", SWIN | {"embed_dim": 16}, 0, "layernorm"),
        ("DeiT", TINY, 2, "layernorm"),
        ("Dinov2WithRegisters", TINY, 5, "layernorm"),
    ],
)
def test_a_stage_is_the_mean_of_the_patches_and_of_no_other_token(kind, config, leading, norm):
    model = save_model(kind, config, processor_of("ViT", size=32))
    encoder = build_encoder(EncoderSettings("./model[1]"))
    tokens = model((encoder.probe(2) / 255 - 0.5) / 0.5, output_hidden_states=True).hidden_states[1]
    tokens = getattr(getattr(model, "vision_model", model), norm)(tokens) if norm else tokens
    for built in (encoder, Encoder.from_stored(encoder.stored())):
        assert_close(built(encoder.probe(2)), normalize(tokens[:, leading:].mean(1)), atol=1e-5, rtol=1e-4)


def test_a_processor_that_we_cannot_repeat_is_refused():
    save_model("ViT", TINY, processor_of("ViT", size=32))
    processor_of("ViT", size=32, do_resize=False).save_pretrained("model")
    with pytest.raises(InputError, match="cannot repeat"):
        build_encoder(EncoderSettings("./model"))


def test_timms_deprecated_names_describe_the_weights_that_they_load(monkeypatch):
    monkeypatch.setattr(published, "timm_network", lambda *_: torch.nn.Flatten())
    published_names = set(timm.list_pretrained())
    for old, new in [pair for pair in timm.models.get_deprecated_models().items() if pair[1] in published_names][::12]:
        spec, config = build_encoder(EncoderSettings(old)).spec, timm.get_pretrained_cfg(new)
        assert (spec.preprocessing.size, spec.preprocessing.mean) == (config.input_size[-1], config.mean)
    assert build_encoder(EncoderSettings("vit_base_patch16_224_in21k")).spec.imagenet_labels


def test_a_folder_does_not_hide_the_timm_model_of_its_name(tiny_resnet):
    Path("resnet18.a1_in1k").mkdir()
    assert build_encoder(EncoderSettings("resnet18.a1_in1k", 32)).spec.library == "timm"


def test_threads_that_load_transformers_leave_pytorchs_initialisers_alone():
    save_model("CLIPVision", TINY, processor_of("ViT", size=32))
    stored, before = build_encoder(EncoderSettings("./model")).stored(), dict(vars(torch.nn.init))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Encoder.from_stored, [stored] * 12))
    assert vars(torch.nn.init) == before


def test_weights_are_stored_under_the_names_that_they_were_published_with():
    from safetensors.torch import load_file

    save_model("Dinov2", TINY, processor_of("ViT", size=32))
    stored = build_encoder(EncoderSettings("./model")).stored()["weights"]
    assert stored.keys() == {f"model.{name}" for name in load_file("model/model.safetensors")}


@pytest.mark.parametrize(("kind", "drawn"), [("Dinov2", False), ("CLIPVision", True)])
def test_a_stored_model_draws_weights_only_if_its_file_lacks_some(kind, drawn, monkeypatch):
    getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**TINY)).save_pretrained("model")
    transformers.ViTImageProcessor(size=32).save_pretrained("model")
    encoder, draws = build_encoder(EncoderSettings("./model")), []
    for name in ("normal_", "uniform_"):
        monkeypatch.setattr(torch.Tensor, name, lambda values, *_, **__: draws.append(values.device) or values)
    assert torch.equal(Encoder.from_stored(encoder.stored())(encoder.probe(2)), encoder(encoder.probe(2)))
    assert (torch.device("cpu") in draws) == drawn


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
        assert fingerprint_of(old) != fingerprint_of(encoder)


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


def test_a_spec_that_was_stored_with_the_spelling_hf_hub_still_opens():
    timm.models._hub.save_for_hf(timm.create_model("test_vit"), "folder", safe_serialization=True)
    encoder = build_encoder(EncoderSettings("local-dir:folder"))
    stored = encoder.stored()
    stored["spec"]["name"] = "hf_hub:owner/name"
    assert torch.equal(Encoder.from_stored(stored)(encoder.probe()), encoder(encoder.probe()))


def test_a_timm_model_with_no_config_gets_imagenets_preprocessing(monkeypatch):
    monkeypatch.setattr(timm, "get_pretrained_cfg", lambda name: None)
    assert published.timm_description("resnet18", []) == (Preprocessing(224, 256), False, False, {})


def test_fit_decides_what_is_seen_of_a_wide_image():
    banner = Image.new("RGB", (32, 8))
    banner.paste("white", (0, 0, 8, 8))
    seen = {}
    for fit in ("crop", "squash", "pad"):
        steps = build_encoder(EncoderSettings("identity", 8, fit=fit)).spec.preprocessing
        seen[fit] = steps.pixels(banner)[0]
    assert (seen["crop"].max(), seen["squash"][:, 0].min(), seen["pad"][3, 0]) == (0, 255, 255)
    assert seen["pad"][0].tolist() == [124] * 8
