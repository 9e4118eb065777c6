"""The fast way to extract features gives what the plain way gives."""

import json
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from conftest import CLASSIFICATION, EPISODES, results_of, table_of
from torch.testing import assert_close

from hypmetric import FewShotClassifier, LabellingSession
from hypmetric.encoders import encoder as encoder_module
from hypmetric.encoders import encoding
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.compiling import compiled
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.encoding import Extractor
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.formats import checkpoints
from hypmetric.images.decoding import load_image
from hypmetric.images.preprocessing import Preprocessing
from hypmetric.runtime.devices import has_bfloat16

CPU = torch.device("cpu")
TINY = ["--encoder.name=test_convnext", "--encoder.pretrained=false", "--encoder.size=32"]
NATIVE = pytest.mark.skipif(not has_bfloat16(CPU), reason="this processor has no bfloat16")


def lively(name, precision="float32", size=32, **settings):
    encoder = build_encoder(EncoderSettings(name, size, pretrained=False, precision=precision, **settings))
    for key, weight in encoder.named_parameters():
        if key.endswith(("bn2.weight", "bn3.weight", "gamma")):
            weight.fill_(1)  # timm starts them at 0, which would hide the layers before them.
    return encoder


@pytest.fixture
def machine(monkeypatch):
    """A function that makes this processor seem to have bfloat16, or not. PyTorch emulates it on any."""
    return lambda native: monkeypatch.setattr(encoder_module, "has_bfloat16", lambda device: native)


@pytest.fixture
def saved_model():
    """A tiny timm model in a folder, which counts as published."""
    torch.manual_seed(0)
    Path("net").mkdir()
    torch.save(lively("test_convnext").network.state_dict(), "net/model.pth")
    described = {"architecture": "test_convnext", "pretrained_cfg": {"input_size": [3, 32, 32], "num_classes": 0}}
    Path("net/config.json").write_text(json.dumps(described))
    return "./net"


@pytest.mark.parametrize("precision", ["float32", pytest.param("bfloat16", marks=NATIVE)])
@pytest.mark.parametrize("name", ["test_resnet", "test_convnext[out, 1=0.5]", "test_vit + test_convnext@0.99"])
def test_openvino_gives_the_networks_own_features_for_any_number_of_images(name, precision):
    encoder = lively(name, size=64, mirror=name == "test_resnet")
    encode = compiled(encoder, precision, 4)
    for count in (1, 4, 7):
        found, expected = encode(encoder.probe(count)), encoder(encoder.probe(count))
        error = ((found - expected).norm(dim=1) / expected.norm(dim=1)).max()
        assert 1e-4 < error < 0.05 if precision == "bfloat16" else error < 1e-4


def test_a_network_that_is_traced_wrongly_or_not_at_all_runs_on_pytorch(monkeypatch):
    class Counting(torch.nn.Conv2d):
        def forward(self, images):  # A trace takes the number of images for a constant.
            return super().forward(images).flatten(1) * (2 if len(images) == 2 else 1)

    class Unknown(torch.nn.Conv2d):
        def forward(self, images):
            return torch.special.bessel_j0(super().forward(images).flatten(1))

    monkeypatch.setattr(encoding, "PIXELS_TO_COMPILE", 0)
    for kind in (Counting, Unknown):
        encoder = Encoder(lively("test_resnet", size=4).spec, kind(3, 2, 1))
        assert compiled(encoder, "float32", 4) is None
        assert_close(Extractor(encoder, CPU).features(encoder.probe(5)), encoder(encoder.probe(5)))


def test_only_a_large_job_or_many_small_ones_wait_for_compiling(monkeypatch):
    encoder, made = lively("test_resnet"), []
    monkeypatch.setattr(encoding, "compiled", lambda encoder, *_: made.append(1) or encoder)
    small, large, pixels = Extractor(encoder, CPU), Extractor(encoder, CPU), encoder.probe(1)
    counts = [(list(small.batches(np.zeros(1, int), pixels.__getitem__)), len(made))[1] for _ in range(7)]
    assert counts == [0, 0, 0, 0, 1, 1, 1]
    next(large.batches(np.zeros(3000, int), pixels.__getitem__))
    assert len(made) == 2


def test_images_are_loaded_one_batch_ahead_on_the_callers_thread_and_keep_their_order(monkeypatch):
    monkeypatch.setattr(encoding, "PIXELS_TO_COMPILE", 0)
    monkeypatch.setattr(encoding, "compiled", lambda *_: lambda pixels: pixels[:, 0, 0, :1].float())
    threads = []

    def load(rows):
        threads.append(threading.current_thread())
        return torch.from_numpy(rows).byte()[:, None, None, None].expand(-1, 3, 2, 2)

    batches = Extractor(lively("test_resnet"), CPU).batches(np.arange(200), load)
    first = next(batches)
    assert len(threads) == 2
    assert torch.cat([first, *batches]).flatten().tolist() == list(range(200))
    assert set(threads) == {threading.current_thread()}


@pytest.mark.slow
def test_openvino_never_loads_its_telemetry():
    code = """
import sys
from hypmetric.encoders.compiling import compiled
from hypmetric.encoders.request import encoder_request
assert compiled(encoder_request("lenet", {"pretrained": False}).build(), "float32", 4)
assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
import importlib.util
assert importlib.util.find_spec("openvino_telemetry"), "With no such package, this test shows nothing."
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_a_signal_is_handled_after_another_thread_has_dropped_a_compiled_encoder():
    code = """
import gc, signal, threading
from hypmetric.encoders.compiling import compiled
from hypmetric.encoders.request import encoder_request
models, handled = [compiled(encoder_request("lenet", {"pretrained": False}).build(), "float32", 4)], []
collector = threading.Thread(target=lambda: (models.clear(), gc.collect()))
collector.start(), collector.join()
signal.signal(signal.SIGINT, lambda *_: handled.append(True))
signal.raise_signal(signal.SIGINT)
assert handled
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_cap_on_the_instructions_switches_bfloat16_off(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    for cap, expected in (("AVX2", False), ("avx512_core", False), ("AVX512_CORE_BF16", True), ("ALL", True)):
        monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
        assert has_bfloat16(CPU) == expected


def test_auto_is_for_published_networks_while_they_are_frozen(machine):
    machine(True)
    assert lively("test_resnet", "auto").precision_on(CPU) == "bfloat16"
    assert lively("test_resnet", "auto").requires_grad_().precision_on(CPU) == "float32"
    assert lively("lenet", "auto").precision_on(CPU) == lively("test_resnet").precision_on(CPU) == "float32"
    machine(False)
    assert lively("test_resnet", "auto").precision_on(CPU) == "float32"
    assert lively("test_resnet", "bfloat16").precision_on(CPU) == "bfloat16"


def test_a_run_goes_to_another_machine_with_its_controls_and_records_each_precision(cli, machine):
    machine(True)
    cli("run", *CLASSIFICATION, *TINY, "--run_dir=run")
    cli("run", *CLASSIFICATION, *TINY, "--encoder.precision=float32", "--run_dir=exact")
    machine(False)
    assert "Tuning" not in cli("test", "--ckpt_path=run", "--run_dir=moved").err
    run, exact, moved = map(results_of, ("run", "exact", "moved"))
    assert [one["encoder"]["precision"] for one in (run, exact, moved)] == ["bfloat16", "float32", "float32"]
    assert (moved["controls"], moved["encoder"]["fingerprint"]) == (run["controls"], run["encoder"]["fingerprint"])
    assert len(list(Path("cache/features").glob("*/"))) == 2  # One for each arithmetic.


def test_a_pretrained_encoder_of_an_earlier_format_keeps_float32(cli):
    cli("fit", *EPISODES, *TINY, "--pretrain.epochs=1", "--pretrain.steps_per_epoch=1", "--run_dir=run")
    (path,) = Path("cache/encoders").glob("*/encoder.pt")
    stored = checkpoints.load(path, "encoder")
    torch.save(stored | {"format": 3, "spec": stored["spec"] | {"precision": "float32"}}, "old.pt")
    new, old = (EncoderSettings(checkpoint=name) for name in (str(path), "old.pt"))
    found = [build_encoder(one).spec.precision for one in (new, old, replace(old, precision="bfloat16"))]
    assert found == ["auto", "float32", "bfloat16"]


def test_every_interface_takes_a_precision(cli, refused, machine, saved_model):
    machine(True)
    examples = samples.photos(Path("examples"), ["a", "b", "c"], 5)
    samples.photos(Path("photos"), ["a", "b", "c"], 2, seed=1)
    shape = ["--ways=2", "--shots=1", "--queries=2", "--episodes=3"]
    for flags, expected in (([], "bfloat16"), (["--precision=float32"], "float32")):
        cli("score", "photos", "--support=examples", f"--encoder={saved_model}", *flags, f"--output={expected}")
        assert json.loads(Path(expected, "score.json").read_text())["encoder_precision"] == expected
        cli("evaluate", "examples", f"--encoder={saved_model}", *shape, *flags, "--output=table")
        assert {row["precision"] for row in table_of("table/table.csv")} == {expected}
    files = sorted(examples.rglob("*.png"))
    classifier = FewShotClassifier(encoder=saved_model, precision="float32").fit(files, [f.parent.name for f in files])
    classifier.save("model.pt")
    assert FewShotClassifier.load("model.pt")._photos.precision == "float32"
    assert "--precision" in refused("classify", "photos", "--model=model.pt", "--precision=auto")
    LabellingSession("photos", encoder=saved_model, precision="float32")
    assert LabellingSession("photos")._workspace.encoder.precision == "float32"


def test_a_classifier_answers_alike_on_another_machine_and_knows_its_examples_there(cli, machine, saved_model):
    for path in samples.photos(Path("examples"), ["a", "b", "c"], 5).rglob("[12].png"):
        copy = Path("photos", path.parent.name, f"copy_{path.stem}.bmp")
        copy.parent.mkdir(parents=True, exist_ok=True)
        image = load_image(path)
        image.putpixel((0, 0), (1, 2, 3))
        image.save(copy)
    samples.photos(Path("photos"), ["a", "b", "c"], 3, seed=1)
    machine(True)
    cli("classify", "--support=examples", f"--encoder={saved_model}", "--save=model.pt")
    found = []
    for native in (True, False):
        machine(native)
        cli("score", "photos", "--model=model.pt", f"--output={native}")
        found.append(json.loads(Path(f"{native}/score.json").read_text()))
    assert found[0]["examples"] == found[1]["examples"] >= 6
    assert found[0]["accuracy"] == found[1]["accuracy"]
    assert found[0]["mean_probability"] == pytest.approx(found[1]["mean_probability"], abs=3)


def test_photos_are_decoded_side_by_side_and_keep_their_order(monkeypatch):
    paths = sorted(samples.photos(Path("photos"), ["a", "b"], 3).rglob("*.png"))
    steps, together = Preprocessing(8, 8), threading.Barrier(2, timeout=30)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    waiting = steps.batch(paths, lambda path: (together.wait(), load_image(path))[1], threads=True)
    assert torch.equal(waiting, steps.batch(paths, load_image))
