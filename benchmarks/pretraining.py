"""What a step of pretraining costs beyond the network itself."""

import runpy
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import pytest
import torch
from lightning import Callback, Trainer
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

from benchmarks.timing import Line, Work, empty_cache, milliseconds
from hypmetric import ClassificationData
from hypmetric.datamodules.pretraining import PretrainingData
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.pretraining.task import PretrainingTask, PretrainSettings
from hypmetric.runtime.devices import synchronize, training_layout
from hypmetric.runtime.process import quiet_lightning

SIMULATOR = Path(__file__).parents[1] / "tests/simulated_device.py"
CLASSES, SIZE, BATCH = 10, 32, 128
TIMED_STEPS, COUNTED_STEPS, WARM_UP = 20, 200, 3


def _pretrain(name: str, batch_size: int, steps: int, device: torch.device, watcher: Callback) -> None:
    """Pretrain a network for so many steps on noise images, as a run does."""
    count = 2 * batch_size * steps  # Some are held out.
    images = torch.randint(256, (count, 3, SIZE, SIZE), dtype=torch.uint8)
    data = ClassificationData(TensorDataset(images, torch.arange(count) % CLASSES), keep_copies_together=False)
    encoder, settings = build_encoder(EncoderSettings(name, SIZE), True), PretrainSettings(1, batch_size, lr=1e-3)
    task = PretrainingTask(encoder, torch.arange(CLASSES), settings, steps, None)
    quiet: dict[str, Any] = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary"), False)
    trainer = Trainer(
        accelerator=device.type,
        devices=1,
        max_steps=steps,
        limit_val_batches=0,
        callbacks=[watcher],
        enable_progress_bar=False,
        **quiet,
    )
    trainer.fit(task, datamodule=PretrainingData(data, encoder, batch_size, 0, trainer.strategy.root_device))


def _bare_step(name: str, device: torch.device) -> Work:
    """Return one step of the same network and optimiser, on a float tensor that is already on the device."""
    encoder, layout = build_encoder(EncoderSettings(name, SIZE), True), training_layout(device)
    network = nn.Sequential(encoder.network, nn.Linear(encoder.dim, CLASSES)).requires_grad_().train()
    network.to(device).to(memory_format=layout)
    images = torch.randn(BATCH, 3, SIZE, SIZE, device=device).contiguous(memory_format=layout)
    labels = torch.arange(BATCH, device=device) % CLASSES
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, 0.9, 0, 5e-4, nesterov=True)

    def step() -> None:
        optimizer.zero_grad()
        cross_entropy(network(images), labels).backward()
        optimizer.step()

    return step


class _Alternating(Callback):
    """Takes a bare step after each of ours, so that a slow spell hits both. Ours is all the time in between."""

    def __init__(self, bare: Work, device: torch.device) -> None:
        self.bare, self.device, self.resumed = bare, device, time.perf_counter()
        self.times: list[tuple[float, float]] = []

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        synchronize(self.device)
        self.times.append((1000 * (time.perf_counter() - self.resumed), milliseconds(self.bare)))
        self.resumed = time.perf_counter()


class _Counting(Callback):
    """Notes after each step how often the host has waited for the simulated device so far."""

    def __init__(self, simulator: Any) -> None:
        self.simulator = simulator
        self.waits: list[int] = []

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.waits.append(self.simulator.syncs.total())


def measure(device: torch.device) -> Iterator[Line]:
    """Time a step against the bare network's, and count the waits for a simulated GPU."""
    quiet_lightning()
    with empty_cache(), torch.enable_grad():
        for name in ("wrn28_2", "resnet11"):
            _pretrain(name, BATCH, TIMED_STEPS, device, timer := _Alternating(_bare_step(name, device), device))
            ours, theirs = (median(times) for times in zip(*timer.times[WARM_UP:], strict=True))
            rates = f"{1000 / ours:.1f} / {1000 / theirs:.1f} a second"
            yield Line(f"A pretraining step, {name} / the bare network ({rates})", ours, theirs)
        simulator = runpy.run_path(str(SIMULATOR))["SimulatedDevice"]("cuda")
        with pytest.MonkeyPatch.context() as patches:
            simulator.install(patches)
            with simulator:
                _pretrain("lenet", 2, COUNTED_STEPS + 1, simulator.device, counter := _Counting(simulator))
        waits = counter.waits[-1] - counter.waits[0]
        yield Line("Waits for a simulated GPU / steps of pretraining", waits, COUNTED_STEPS, "")
