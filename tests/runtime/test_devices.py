"""Whole runs on a simulated CUDA and MPS device, and on a real one under ``make test-gpu``."""

import copy
import inspect
import os
import shutil
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from conftest import CLASSIFICATION, EPISODES, ROOT, results_of
from lightning import Callback, Trainer
from plain_trainers import digits
from simulated_device import SimulatedDevice, only_on_the_device
from torch.testing import assert_close

import hypmetric
from hypmetric.baselines import mlp
from hypmetric.callbacks import CurvatureHistogram, HardPairRatio
from hypmetric.callbacks.csv_logger import read_metrics
from hypmetric.encoders.augmentation import augment
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.encoding import Extractor
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.models.settings import ModelSettings
from hypmetric.pretraining.task import PretrainingTask
from hypmetric.runtime.devices import choose_device, training_layout
from hypmetric.selection import controls
from hypmetric.selection.making import build_head
from hypmetric.selection.table import HEADS
from hypmetric.selection.training import Budget
from hypmetric.tasks.features import FeatureProvider

REAL = os.environ.get("HYPMETRIC_TEST_DEVICE")  # `make test-gpu` sets it.


@pytest.fixture(params=[REAL] if REAL else ["cuda", "mps"])
def device(request, monkeypatch):
    """The kind of an accelerator that is there for the test."""
    if not REAL:
        (mode := SimulatedDevice(request.param)).install(monkeypatch)
    with nullcontext() if REAL else mode:
        yield request.param
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def cuda(monkeypatch):
    """A simulated one, with its counts."""
    (mode := SimulatedDevice("cuda")).install(monkeypatch)
    with mode:
        yield mode


@pytest.mark.accelerator
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-5), ("auto", 1e-2)])
def test_features_agree_with_the_cpu(device, precision, tolerance):
    encoder = build_encoder(EncoderSettings("test_resnet[out, 2]", 64, pretrained=False, precision=precision))
    pixels = encoder.probe(3)
    (features,) = Extractor(encoder, torch.device(device)).batches(np.arange(3), pixels.__getitem__)
    assert_close(features, encoder(pixels), atol=tolerance, rtol=1e-4)


@pytest.mark.accelerator
@pytest.mark.parametrize("options", [{}, {"hidden": 8, "shared_projection": True, "both_points": True}])
def test_distances_and_gradients_agree_with_the_cpu(device, options):
    torch.manual_seed(0)
    here = hypmetric.AdaptiveDistance(32, 4, **options)
    for parameter in here.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    there, x, y = copy.deepcopy(here).to(device), torch.randn(3, 20, 32) / 6, torch.randn(3, 5, 32) / 6
    distances = here(x, y), there(x.to(device), y.to(device))
    assert_close(distances[1].cpu(), distances[0], atol=1e-4, rtol=1e-4)
    sum(values.sum().cpu() for values in distances).backward()
    for one, other in zip(here.parameters(), there.parameters(), strict=True):
        assert_close(other.grad.cpu(), one.grad, atol=1e-3, rtol=1e-3)
    assert not there(y.to(device), y.to(device)).diagonal(0, 1, 2).any()


@pytest.mark.accelerator
@pytest.mark.parametrize("name", [name for name in HEADS if HEADS[name].head.can.episodes])
def test_every_head_scores_episodes_as_on_the_cpu(device, name):
    torch.manual_seed(0)
    few_steps = {"steps": 5} if "steps" in inspect.signature(HEADS[name].head).parameters else {}
    head, labels = build_head(name, few_steps, 16).eval(), torch.arange(60) % 3
    points = torch.nn.functional.normalize(torch.randn(3, 16)[labels] + torch.randn(60, 16))
    support, queries, _ = map(torch.from_numpy, hypmetric.EpisodeSampler(labels, 3, 2, 4).deal(np.arange(2)))
    with torch.no_grad():
        here = head.episodes(points, support, queries).logits
        there = head.to(device).episodes(*(part.to(device) for part in (points, support, queries))).logits
    assert there.device.type == device
    assert_close(there.cpu().softmax(-1), here.softmax(-1), atol=2e-3, rtol=0)


@pytest.mark.accelerator
@pytest.mark.parametrize("flags", [CLASSIFICATION, [*EPISODES, "--model.mine_in_training=true"]], ids=["all", "few"])
def test_a_run_and_its_callbacks_agree_with_the_cpu(device, cli, flags):
    flags = [*flags, "--model.threshold=0.8", "--data.train_images=20"]
    assert f"Device: {device}" in cli("run", *flags, "--run_dir=there").err
    cli("test", "--ckpt_path=there", "--trainer.accelerator=cpu", "--run_dir=here")
    there, here = results_of("there"), results_of("here")
    assert (there["hardware"]["device"].partition(":")[0], here["hardware"]["device"]) == (device, "cpu")
    for name, head in here["heads"].items():
        assert there["heads"][name]["accuracy"] == pytest.approx(head["accuracy"], abs=0.5)
    logged = [{k: v for row in read_metrics(Path(run)).values() for k, v in row.items()} for run in ("there", "here")]
    counts = [[value for name, value in row.items() if name.startswith("test/curvature")] for row in logged]
    assert logged[0]["test/hard_ratio"] == pytest.approx(logged[1]["test/hard_ratio"], abs=0.01)
    assert np.abs(np.subtract(*counts)).sum() <= 0.03 * sum(counts[1]) > 0
    cli("predict", "--ckpt_path=there", "--run_dir=predicted")


@pytest.mark.accelerator
def test_pretraining_learns_and_a_deterministic_run_resumes_exactly(device, cli):
    pretraining = ["--encoder.name=lenet", "--pretrain.epochs=2", "--pretrain.optimizer=muon", "--pretrain.lr=0.01"]
    command = ["fit", *CLASSIFICATION, *pretraining, "--data.train_images=30", "--model.lr_schedule=constant"]
    command += ["--trainer.deterministic=warn", "--pretrain.augmentation=shift", "--pretrain.batch_size=32"]
    cli(*command, "--trainer.max_epochs=1", "--run_dir=half")
    (folder,) = Path("cache/encoders").glob("*/")
    assert max(row.get("val/accuracy", 0) for row in read_metrics(folder).values()) > 30
    cli("fit", "--ckpt_path=half/checkpoints/last.ckpt", "--trainer.max_epochs=2", "--run_dir=resumed")
    cli(*command, "--run_dir=whole")
    resumed, whole = (torch.load(f"{name}/checkpoints/last.ckpt", "cpu")["state_dict"] for name in ("resumed", "whole"))
    assert_close(resumed["model.head.shift"], whole["model.head.shift"], atol=0, rtol=0)


@pytest.mark.accelerator
@pytest.mark.parametrize(
    "flags",
    [[*EPISODES, "--model.dropout=0"], [*EPISODES, "--model.head=maml"], [*CLASSIFICATION, "--model.dropout=0"]],
)
def test_an_encoder_trains_through_the_head_as_on_the_cpu(device, cli, flags):
    flags = [
        *flags,
        "--model.controls=[cosine]",
        "--encoder.name=lenet",
        "--encoder.pretrained=false",
        "--data.train_images=20",
    ]
    flags += ["--model.train_encoder=true", "--model.augmentation=none"]
    cli("fit", *flags, "--trainer.max_epochs=1", "--run_dir=there")
    cli("fit", *flags, "--trainer.max_epochs=1", "--trainer.accelerator=cpu", "--run_dir=here")
    there, here = (read_metrics(Path(run)) for run in ("there", "here"))
    assert there[max(here)]["val/loss"] == pytest.approx(here[max(here)]["val/loss"], rel=0.05)


@pytest.mark.accelerator
@pytest.mark.parametrize("kind", ["Episodic", "Classification"])
def test_controls_are_tuned_on_the_device_and_as_well_as_on_the_cpu(device, kind, monkeypatch):
    monkeypatch.setattr(mlp, "LEAST_STEPS", 30)
    names = ["hyperbolic", "logistic", *(["feat", "soft_kmeans"] if kind == "Episodic" else ["mlp"])]
    data = digits(getattr(hypmetric, f"{kind}Data"), train_images=20, val_episodes=4)
    features = FeatureProvider(data, build_encoder(EncoderSettings("identity", 4)), torch.device("cpu"))
    settings, searched = asdict(ModelSettings(power=1, normalize=True, centre=True, whiten=0.2)), set()

    def search(candidates, folds, merit, original=controls.search):
        searched.add(folds[0].features.device.type)
        return original(candidates, folds, merit)

    here = controls.tune_controls(names, settings, features.validation_fold(), {}, torch.device("cpu"), Budget(5))
    monkeypatch.setattr(controls, "search", search)
    there = controls.tune_controls(names, settings, features.validation_fold(), {}, torch.device(device), Budget(5))
    assert searched == {device}
    for name in names:  # The MLP's dropout is drawn by another generator.
        assert there[name].validation == pytest.approx(here[name].validation, abs=5 if name == "mlp" else 1)
        assert all(value.is_cpu for value in there[name].state.values() if torch.is_tensor(value))


@pytest.mark.accelerator
def test_photos_get_the_cpus_answers(device, cli):
    paths = sorted(samples.photos(Path("photos"), ["a", "b"], 3).rglob("*.png"))
    answers, labels = [], [path.parent.name for path in paths]
    for choice in (None, "cpu"):
        shutil.rmtree("cache", ignore_errors=True)
        classifier = hypmetric.FewShotClassifier(encoder="identity", image_size=8, device=choice)
        answers.append(classifier.fit(paths, labels).predict_proba(paths))
        assert classifier._photos._extractor.device.type == (choice or device)
    np.testing.assert_allclose(*answers, atol=1e-3)
    samples.photos(Path("new"), ["a", "b"], 1, seed=1)
    for command in ("classify", "score"):
        assert f"Device: {device}" in cli(command, "new", "--support=photos", "--encoder=identity", "--size=8").err


@pytest.mark.accelerator
def test_affine_augmentation_repeats_the_border(device):
    pixels = torch.zeros(64, 3, 12, 12, dtype=torch.uint8)
    pixels[..., 1:-1, 1:-1] = 255  # A reflection would bring this white back beyond the black frame.
    torch.manual_seed(0)
    moved = augment(pixels.to(device), "affine", 12).cpu()
    grid = torch.stack(torch.meshgrid(*[torch.arange(12)] * 2, indexing="ij"), -1)
    for image in moved[:, 0]:
        white = grid[image > 128]
        assert all(
            len(found := white[white[:, 0] == row, 1]) in (0, *(found[-1:] - found[:1] + 1)) for row in range(12)
        )


class Counting(Callback):
    """The device's counts over the last training step, and over the whole test."""

    def __init__(self, mode):
        self.mode = mode

    def on_train_batch_start(self, *_):
        self.step = self.mode.syncs
        self.mode.reset()

    def on_test_start(self, *_):
        self.mode.reset()


@pytest.mark.parametrize("mining", [False, True])
@pytest.mark.parametrize("kind", ["Episodic", "Classification"])
def test_the_host_seldom_waits(cuda, kind, mining):
    labels = torch.arange(1200) % 30
    features = torch.utils.data.TensorDataset(torch.randn(30, 512)[labels] + 4 * torch.randn(1200, 512), labels)
    episodes = {"train_episodes": 6, "val_episodes": 2, "test_episodes": 1000} if kind == "Episodic" else {}
    data = getattr(hypmetric, f"{kind}Data")(features, **episodes)
    steps = {"power": 1, "normalize": True, "centre": True, "whiten": 0.2}
    controls = None if kind == "Episodic" else ["cosine"]
    task = getattr(hypmetric, f"{kind}Task")(hard_share=0.3, mine_in_training=mining, controls=controls, **steps)
    callbacks = [counting := Counting(cuda), CurvatureHistogram(), HardPairRatio()]
    trainer = Trainer(max_epochs=1, callbacks=callbacks, logger=False, enable_checkpointing=False)
    trainer.fit(task, datamodule=data)
    assert 1 <= counting.step.total() <= 3, counting.step
    trainer.test(task, datamodule=data)
    waits = {line: count for line, count in cuda.syncs.items() if "device_dtype_mixin" not in line}  # Not going home.
    assert 1 <= sum(waits.values()) <= 16, waits
    assert cuda.calls < 3000
    assert data.test_dataloader().pin_memory


def test_pretraining_keeps_its_images_on_the_device_and_seldom_waits(cuda, cli, monkeypatch):
    waits, places = [], set()

    def note(task, batch, *_):
        waits.append(cuda.syncs.total())
        places.add(batch.inputs.device.type)
        return batch

    monkeypatch.setattr(PretrainingTask, "on_before_batch_transfer", note)
    pretraining = ["--pretrain.epochs=1", "--pretrain.batch_size=2", "--pretrain.steps_per_epoch=101"]
    cli("fit", *CLASSIFICATION, "--encoder.name=lenet", *pretraining, "--pretrain.lr=1e-4", "--trainer.max_epochs=1")
    assert places == {"cuda"}
    assert 1 <= waits[100] - waits[0] <= 100 / 20


def test_the_simulator_notices_planted_faults(cuda):
    there, here = torch.ones(3, device="cuda"), torch.ones(3)
    for fault in (
        lambda: there + here,
        lambda: torch.cat([there, here]),
        lambda: here[there.long()],
        there.numpy,
        lambda: there.double() @ there.double(),
        lambda: torch.rand(2, device=there.device, generator=torch.Generator()),
        lambda: torch.nn.Linear(3, 1).to("cuda")(here),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            fault()
    assert not cuda.syncs
    assert (there * torch.tensor(2.0))[here.long()].is_cuda
    assert (bool(there.sum()), len(there[there > 0]), there.cpu().is_cuda, there.tolist()) == (True, 3, False, [1] * 3)
    assert cuda.syncs.total() == 4
    with SimulatedDevice("mps"), pytest.raises(TypeError, match="float64"):
        torch.ones(1, device="mps").double()
    with SimulatedDevice("mps"), pytest.raises(NotImplementedError, match="qr"):
        torch.linalg.qr(torch.ones(2, 2, device="mps"))
    reduce = only_on_the_device(lambda tensor: tensor)
    assert reduce(there) is there
    with pytest.raises(RuntimeError, match="device type cpu"):
        reduce(here)


def test_a_gpu_that_cannot_be_driven_gets_a_clear_message(cuda, refused, monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(cuda, "launch", fail)
    samples.photos(Path("photos"), ["a", "b"], 1)
    assert "no kernel image" in (message := refused("run", "digits"))
    assert "--trainer.accelerator cpu" in message
    assert "--device cpu" in refused("classify", "photos", "--support=photos")
    assert "no device 'tpu9'" in refused("classify", "photos", "--support=photos", "--device=tpu9")
    assert choose_device("cpu").type == "cpu"


def test_float32_features_are_not_tf32(cuda):
    class Watching(torch.nn.Flatten):
        def forward(self, images):
            self.seen = torch.backends.cudnn.conv.fp32_precision
            return super().forward(images)

    encoder = hypmetric.EpisodicTask(network := Watching(), size=4).encoder
    before = torch.backends.cudnn.conv.fp32_precision
    encoder.to("cuda")(encoder.probe())
    assert network.seen == "ieee" != before == torch.backends.cudnn.conv.fp32_precision


def test_old_versions_train_channels_first_on_mps(monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1"))
    layouts = [training_layout(torch.device(kind)) for kind in ("mps", "cuda")]
    assert layouts == [torch.contiguous_format, torch.channels_last]


def test_make_test_gpu_writes_each_steps_outcome_or_says_that_there_is_no_device(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import on_accelerator

    monkeypatch.setattr(on_accelerator, "choose_device", lambda: torch.device("cpu"))
    assert on_accelerator.main() == 2
    assert "no CUDA or MPS device" in capsys.readouterr().err
    steps = [
        on_accelerator.Step("First", ["-c", "import os; print('on', os.environ['HYPMETRIC_TEST_DEVICE'])"], 1),
        on_accelerator.Step("Second", ["-c", "1 / 0"], 1),
        on_accelerator.Step("Third", ["-c", "import time; time.sleep(60)"], 0.0002),
    ]
    monkeypatch.setattr(on_accelerator, "choose_device", lambda: torch.device("mps"))
    monkeypatch.setattr(on_accelerator, "steps_on", lambda kind: steps)
    assert on_accelerator.main() == 1
    page = on_accelerator.PAGE.read_text()
    assert all(text in page for text in ("First: passed", "on mps", "Second: failed", "ZeroDivision", "Third: stopped"))
