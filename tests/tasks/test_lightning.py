"""The tasks and data modules under a plain Lightning Trainer."""

import json
import math
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from conftest import EPISODES, results_of
from lightning import Callback, seed_everything
from PIL import Image
from plain_trainers import FEW, PINNED, SMALL, digits, fitted, scored
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, transforms

from hypmetric import ClassificationData, ClassificationTask, EpisodeSampler, EpisodicData, EpisodicTask, InputError
from hypmetric.baselines.nearest_prototype import CosineHead


@pytest.mark.parametrize(
    ("task_class", "data_class"), [(EpisodicTask, EpisodicData), (ClassificationTask, ClassificationData)]
)
def test_fit_test_and_load(task_class, data_class):
    task, data = task_class(encoder="lenet", pretrained=False, **SMALL), digits(data_class)
    training = fitted(task, data)
    (metrics,) = training.test(task, datamodule=data)
    assert {"test/accuracy", "test/ci95", "test/gain", "test/cosine", "test/hyperbolic"} <= set(metrics)
    with torch.no_grad():
        hits = [task.eval()(batch).logits.argmax(-1) == batch.labels for batch in data.val_dataloader()]
    counted = 100 * float(torch.cat(hits).double().mean())
    assert training.validate(task, datamodule=data)[0]["val/accuracy"] == pytest.approx(counted, abs=1e-4)
    training.save_checkpoint("head.ckpt")
    assert not task.load_state_dict(torch.load("head.ckpt")["state_dict"], strict=False).missing_keys
    assert scored(task_class.load_from_checkpoint("head.ckpt"), digits(data_class)) == metrics
    assert scored(task_class(encoder="lenet", pretrained=False, **SMALL), data, ckpt_path="head.ckpt") == metrics


def test_a_plain_trainer_scores_a_run_as_the_command_did(cli):
    cli("run", *EPISODES, "--run_dir=run")
    metrics = scored(EpisodicTask.load_from_checkpoint("run"), EpisodicData("digits", val_fraction=0.2, **FEW))
    for name, figures in results_of("run")["heads"].items():
        assert metrics[f"test/{name}"] == pytest.approx(figures["accuracy"], abs=1e-4)


def test_building_and_loading_leave_the_random_state_alone(monkeypatch):
    fitted(EpisodicTask("lenet", pretrained=False, **SMALL), EpisodicData("digits", **FEW)).save_checkpoint("a.ckpt")
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: pytest.fail("every GPU was seeded"))

    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = state()
    assert ClassificationTask("lenet", pretrained=False).encoder.dim
    EpisodicTask.load_from_checkpoint("a.ckpt")
    assert state() == before


def test_data_modules_work_alone():
    examples, episodes = (
        ClassificationData("digits", batch_size=7),
        EpisodicData("digits", shots=2, image_size=12, **FEW),
    )
    for data in (examples, episodes):
        data.prepare_data()
        data.setup("fit")
    batch = next(iter(examples.train_dataloader()))
    assert (batch.inputs.shape, batch.inputs.dtype) == ((7, 3, 8, 8), torch.uint8)
    batch = next(iter(episodes.test_dataloader()))
    assert (batch.inputs.shape[1:], batch.support.shape[1:]) == ((3, 12, 12), (5, 2))
    truth = torch.from_numpy(episodes.corpus.labels)[batch.rows]
    assert torch.equal(truth[batch.queries], truth[batch.support[..., 0]].gather(1, batch.labels))


def test_a_second_encoder_gets_its_own_features():
    data, networks = ClassificationData("digits"), [nn.Sequential(nn.Flatten(), nn.Linear(192, 12)) for _ in range(2)]
    images = ClassificationData("digits").supplier.inputs_of("test")(np.arange(5)) / 255
    for network in networks:
        scored(ClassificationTask(network, **SMALL), data)
        expected = network(transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(images))
        assert_close(data.supplier(np.arange(5)), expected, atol=1e-5, rtol=1e-4)


def test_folders_and_every_form_of_dataset_agree():
    for seed, split in enumerate(("train", "val", "test")):
        samples.photos(Path("photos", split), ["ant", "bee", "cat"], 6, seed)

    def served(source):
        data = ClassificationData(source)
        rows = np.concatenate([data.splits.rows[split] for split in ("train", "val", "test")])
        return data.corpus.classes, data.corpus.labels[rows].tolist(), data.supplier.inputs_of("test")(rows).tolist()

    for transform in (None, transforms.ToTensor(), transforms.PILToTensor(), np.asarray):
        parts = {split: datasets.ImageFolder(f"photos/{split}", transform) for split in ("train", "val", "test")}
        assert served(parts) == served("photos")


def test_a_dataset_of_features_needs_no_encoder():
    labels = torch.arange(120) % 4
    data = ClassificationData(TensorDataset(9 * torch.eye(6)[labels] + torch.rand(120, 6), labels))
    task = ClassificationTask(controls=["cosine"], **PINNED)
    fitted(task, data)
    assert scored(task, data)["test/accuracy"] == 100


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: EpisodicTask("identity", rnak=3), "Did you mean 'rank'"),
        (lambda: EpisodicTask("identity").head, "no head until it meets its data"),
        (lambda: EpisodicData("cifar_sf"), "Did you mean 'cifar_fs'"),
        (lambda: EpisodicData("digits", shot=3), "Did you mean 'shots'"),
        (lambda: fitted(EpisodicTask("identity"), ClassificationData("digits")), "needs datamodule=hypmetric.Episodic"),
        (lambda: ClassificationData([(torch.randn(3, 8, 8), 0)]).setup(), "leave out Normalize"),
        (lambda: ClassificationData([Image.new("L", (8, 8))]).setup(), "is not a pair"),
        (lambda: ClassificationData([(torch.rand(4), math.nan)]).setup(), "the label NaN"),
        (lambda: ClassificationData({"later": [(torch.rand(4), 0)]}).setup(), "Use train, val or test"),
    ],
)
def test_mistakes(make, words):
    with pytest.raises(InputError, match=words):
        make()


def test_a_requested_threshold_outlasts_restoring():
    data = EpisodicData("digits", **FEW)
    fitted(EpisodicTask("identity", threshold=0.5, **SMALL), data).save_checkpoint("a.ckpt")
    assert EpisodicTask.load_from_checkpoint("a.ckpt").head.miner.threshold == 0.5
    easy = EpisodicTask("identity", threshold=1, **SMALL)
    for task, path in ((EpisodicTask.load_from_checkpoint("a.ckpt", threshold=1), None), (easy, "a.ckpt")):
        scored(task, data, ckpt_path=path)
        assert not task.tested.hard.any()


def test_settings_that_the_weights_depend_on_cannot_change():
    data = EpisodicData("digits", **FEW)
    fitted(EpisodicTask("identity", **SMALL), data).save_checkpoint("a.ckpt")
    with pytest.raises(InputError, match="trained with another whiten"):
        EpisodicTask.load_from_checkpoint("a.ckpt", whiten=0)
    with pytest.raises(InputError, match="trained with another mirror"):
        scored(EpisodicTask("identity", mirror=True, **SMALL), data, ckpt_path="a.ckpt")


class PassesOn(EpisodicTask):
    def __init__(self, alpha=1.0, **keywords):
        super().__init__(encoder="identity", **SMALL, **keywords)
        self.save_hyperparameters()
        self.alpha = alpha


class Names(EpisodicTask):
    def __init__(self, alpha, encoder="identity", size=8):
        super().__init__(encoder, size=size, head=CosineHead, controls=["cosine"], **PINNED)
        self.alpha = alpha


@pytest.mark.parametrize("make", [PassesOn, partial(PassesOn, optimizer=partial(torch.optim.SGD, lr=0.1)), Names])
def test_a_subclass_is_restored_with_its_arguments(make):
    task, data = make(alpha=3.0), EpisodicData("digits", **FEW)
    fitted(task, data).save_checkpoint("a.ckpt")
    restored = type(task).load_from_checkpoint("a.ckpt", dropout=0.1)
    assert (restored.alpha, restored.settings.dropout) == (3, 0.1)
    assert scored(restored, data) == scored(task, data)


def test_seed_everything_sets_the_default_seed():
    seed_everything(7, verbose=False)
    assert (EpisodicTask("identity").seed, EpisodicData("digits").seed, EpisodicData("digits", 2).seed) == (7, 7, 2)


def test_training_on_starts_from_the_trained_prototypes():
    task, data = ClassificationTask("identity", **SMALL), ClassificationData("digits")
    fitted(task, data, precision="bf16-mixed", gradient_clip_val=1).save_checkpoint("a.ckpt")
    again = ClassificationTask.load_from_checkpoint("a.ckpt")
    again.lr = 1e-12
    fitted(again, data, max_steps=1)
    assert_close(again.head.prototypes, task.head.prototypes)


def test_an_own_network_of_another_size_is_told_so():
    with pytest.raises(InputError, match="cannot take 224 px images"):
        scored(EpisodicTask(nn.Sequential(nn.Flatten(), nn.Linear(192, 4))), EpisodicData("digits", **FEW))


class Rates(Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_start(self, trainer, *_):
        self.seen.append(trainer.optimizers[0].param_groups[0]["lr"])


def test_an_optimizer_and_a_scheduler_are_obeyed():
    halving = partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)

    class Mine(ClassificationTask):  # Whose own default is a linear decay.
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.head.parameters(), lr=0.08)
            return [optimizer], [halving(optimizer)]

    given = ClassificationTask("identity", optimizer=partial(torch.optim.SGD, lr=0.08), lr_scheduler=halving, **SMALL)
    for task in (Mine("identity", **SMALL), given):
        rates = Rates()
        fitted(task, ClassificationData("digits"), max_epochs=3, limit_train_batches=2, callbacks=[rates])
        assert rates.seen == [0.08, 0.08, 0.04, 0.04, 0.02, 0.02]


def test_the_sampler_feeds_a_data_loader():
    labels = torch.arange(60) % 6
    loader = DataLoader(TensorDataset(torch.arange(60)), batch_sampler=EpisodeSampler(labels, 3, 2, 4, episodes=5))
    first, second = ([rows.view(3, 6) for (rows,) in loader] for _ in range(2))
    assert len(first) == 5
    assert all(len(rows.unique()) == 18 and (labels[rows] == labels[rows[:, :1]]).all() for rows in first)
    assert not torch.equal(first[0], second[0])
    loader.batch_sampler.sampler.set_epoch(1)  # As Lightning does on resuming.
    assert torch.equal(next(iter(loader))[0].view(3, 6), second[0])


@pytest.mark.slow
def test_two_processes_under_a_plain_trainer_score_every_episode_once():
    Path("two.py").write_text(f"""
import json
from lightning import Trainer
import hypmetric
task = hypmetric.EpisodicTask("identity", **{SMALL})
trainer = Trainer(accelerator="cpu", devices=2, logger=False, enable_progress_bar=False)
(metrics,) = trainer.test(task, datamodule=hypmetric.EpisodicData("digits", **{FEW}), verbose=False)
if trainer.is_global_zero:
    print(json.dumps([metrics, len(task.tested.labels)]))
""")
    metrics, episodes = json.loads(subprocess.check_output([sys.executable, "two.py"], text=True).splitlines()[-1])
    assert episodes == 9
    assert metrics == pytest.approx(scored(EpisodicTask("identity", **SMALL), EpisodicData("digits", **FEW)))
