"""Training the encoder through the head, from Python and from the command line."""

import copy
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from conftest import figures_of, results_of, rows
from lightning import Callback
from lightning.pytorch.callbacks import BaseFinetuning, EMAWeightAveraging
from plain_trainers import digits, fitted, scored, trainer
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import hypmetric
from hypmetric import ClassificationData, ClassificationTask, EpisodicData, EpisodicTask, InputError
from hypmetric.callbacks.csv_logger import read_metrics
from hypmetric.predictor.predictor import Predictor
from hypmetric.selection.table import HEADS

FEW = {"queries": 3, "train_episodes": 4, "val_episodes": 6, "test_episodes": 9, "train_images": 20, "batch_size": 50}
SMALL = {"size": 8, "controls": ["cosine"], "centre": False, "whiten": 0, "power": 1}
RUN = ["digits", "--encoder.name=lenet", "--encoder.size=8", "--encoder.pretrained=false", "--pretrain.epochs=0"]
RUN += ["--model.train_encoder=true", "--model.lr=3e-3", "--model.augmentation=none", "--analysis=false"]
RUN += ["--model.controls=[cosine]", "--model.whiten=0", "--model.power=1", "--data.train_images=30"]
RUN += ["--trainer.max_epochs=2"]
EPISODIC = ["--task=episodic", "--data.queries=3", "--data.train_episodes=40", "--data.val_episodes=12"]
EPISODIC += ["--data.test_episodes=12"]
AMONG_ALL = ["--task=classification", "--data.batch_size=32"]
KINDS = pytest.mark.parametrize(
    ("task_class", "data_class"), [(EpisodicTask, EpisodicData), (ClassificationTask, ClassificationData)]
)


def network(trained=True):
    torch.manual_seed(0)
    made = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())
    made[1].running_var += 0.5 * trained
    return made


def test_steps_are_those_of_a_plain_protonet_loop():
    class Seen(Callback):
        def on_train_start(self, *_):
            self.batches, self.start = [], copy.deepcopy(ours).train()

        def on_train_batch_start(self, trainer, task, batch, number):
            self.batches.append(batch)

    ours, seen = network(trained=False), Seen()
    plainly = {"augmentation": "none", "dropout": 0, "optimizer": partial(torch.optim.SGD, lr=0.05)}
    task = EpisodicTask(ours, head="prototypical", train_encoder=True, **plainly, **SMALL)
    fitted(task, digits(EpisodicData, shots=2, **FEW), callbacks=[seen])
    theirs, optimizer = seen.start, torch.optim.SGD(seen.start.parameters(), 0.05)
    for batch in seen.batches:
        features = task.head.preparation.gain * theirs(task.encoder.normalize(batch.inputs))
        distances = torch.cdist(features[batch.queries], features[batch.support].mean(2)).square()
        optimizer.zero_grad()
        cross_entropy(
            -task.built.encoder_training.logit_scale * distances.flatten(0, 1), batch.labels.flatten()
        ).backward()
        optimizer.step()
    assert len(seen.batches) == 2
    assert (ours[0].weight - network()[0].weight).abs().max() > 1e-3
    assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-3)
    assert not task.encoder.trains
    assert not ours.training


@pytest.mark.parametrize("name", HEADS)
def test_every_head_moves_the_encoder(name):
    episodic, own = HEADS[name].head.can.episodes, network()
    task_class, data_class = (EpisodicTask, EpisodicData) if episodic else (ClassificationTask, ClassificationData)
    task = task_class(own, head=name, train_encoder=True, encoder_lr=1e-2, weight_decay=0, normalize=True, **SMALL)
    fitted(task, digits(data_class, shots=2, **FEW), limit_val_batches=0)
    assert 1e-3 < (own[0].weight - network()[0].weight).abs().max() < 0.1


def test_a_head_that_passes_no_gradient_is_refused():
    class Detached(hypmetric.Head):
        def summarize(self, support):
            return support.mean(-2)

        def compare(self, queries, classes):
            return -torch.cdist(queries, classes).detach()

    class Scaled(Detached):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(()))

        def compare(self, queries, classes):
            return self.scale * super().compare(queries, classes)

    for head in (Detached, Scaled):
        with pytest.raises(InputError, match="No gradient reaches the encoder"):
            fitted(EpisodicTask(network(), head=head, train_encoder=True, **SMALL), digits(EpisodicData, **FEW))


@pytest.mark.parametrize(
    ("trained", "frozen", "moves"),
    [(True, None, False), (True, False, True), (False, None, True), (False, True, False)],
)
def test_batch_norm_keeps_the_statistics_of_a_trained_encoder(trained, frozen, moves):
    task = EpisodicTask(own := network(trained), train_encoder=True, freeze_batch_norm=frozen, **SMALL)
    training = fitted(task, digits(EpisodicData, **FEW))
    assert int(own[1].num_batches_tracked) == (not trained) + 2 * moves
    assert training.optimizers[0].param_groups[-1]["lr"] == (1e-5 if trained else task.lr)


def test_the_power_of_a_feature_that_is_zero_has_a_finite_gradient():
    task = EpisodicTask(own := network(), train_encoder=True, **SMALL | {"power": 0.5})
    task.encoder.network.module.append(nn.Hardshrink(-1))  # It passes the gradient on at 0, where ReLU stops it.
    own[2] = nn.Identity()
    own[1].weight.data[0] = 0
    fitted(task, digits(EpisodicData, **FEW))
    assert all(weight.isfinite().all() for weight in own.parameters())


class Late(BaseFinetuning):
    def freeze_before_training(self, task):
        pass

    def finetune_function(self, task, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(task.encoder.network.module[0], optimizer, lr=0.05)


def unfreezing(task_class, hook):
    def unfreeze(self, *arguments, **keywords):
        getattr(task_class, hook)(self, *arguments, **keywords)
        self.encoder.network.module[0].requires_grad_()

    return type("Unfreezing", (task_class,), {hook: unfreeze})


@KINDS
@pytest.mark.parametrize("when", ["__init__", "setup", "callback"])
def test_an_encoder_that_others_unfreeze_is_trained_and_never_served_from_the_cache(task_class, data_class, when):
    own, data = network(), digits(data_class, **FEW)
    subclass = task_class if when == "callback" else unfreezing(task_class, when)
    task = subclass(own, encoder_lr=0.05, **SMALL)
    training = fitted(task, data, max_epochs=2, callbacks=[Late()] * (when == "callback"))
    assert (own[0].weight - network()[0].weight).abs().max() > 0.02
    assert_close(own[1].state_dict(), network()[1].state_dict(), rtol=0, atol=0)
    assert len(list(Path("cache").glob("features/*/"))) == (when != "__init__")
    with torch.no_grad():  # The last validation saw the last weights.
        images = [batch._replace(inputs=task.features.images(batch.rows.numpy())) for batch in data.val_dataloader()]
        hits = torch.cat([task.eval()(batch).logits.argmax(-1) == batch.labels for batch in images])
    assert training.callback_metrics["val/accuracy"] == pytest.approx(100 * float(hits.double().mean()), abs=1e-4)

    # The controls are those of any task that is handed the trained network, frozen.
    frozen = task_class(copy.deepcopy(own), **SMALL)
    assert scored(task, data)["test/cosine"] == scored(frozen, digits(data_class, **FEW))["test/cosine"]
    assert_close(task.built.controls.state_dict()["cosine.classes"], frozen.built.controls["cosine"].classes)
    assert task.built.controls.tuned["cosine"] == frozen.built.controls.tuned["cosine"]


@pytest.mark.parametrize("hook", ["__init__", "setup"])
def test_a_subclass_goes_on_training_the_same_weights_after_loading(hook):
    subclass, data = unfreezing(EpisodicTask, hook), digits(EpisodicData, **FEW)
    fitted(first := subclass(network(), encoder_lr=0.05, **SMALL), data).save_checkpoint("a.ckpt")
    fitted(second := subclass.load_from_checkpoint("a.ckpt", encoder=network()), data)
    before, after = (task.encoder.network.module for task in (first, second))
    assert (after[0].weight - before[0].weight).abs().max() > 0.02
    assert_close(after[1].state_dict(), before[1].state_dict(), rtol=0, atol=0)


def test_maml_trains_on_episodes_of_the_tests_ways():
    task = EpisodicTask(network(), head="maml", train_encoder=True, **SMALL)
    fitted(task, data := digits(EpisodicData, train_ways=10, **FEW), limit_val_batches=0)
    assert next(iter(data.train_dataloader())).support.shape == (4, 5, 1)
    assert task.head.layer.abs().amax(1).all()


def test_an_unfrozen_encoder_that_no_optimiser_holds_is_refused():
    with pytest.raises(InputError, match="no optimiser holds its weights"):
        fitted(unfreezing(EpisodicTask, "on_train_start")(network(), **SMALL), digits(EpisodicData, **FEW))


@KINDS
def test_a_plain_trainers_checkpoint_has_the_averaged_encoder(task_class, data_class):
    class Trail(Callback):
        def on_train_start(self, *_):
            self.steps = []

        def on_train_batch_end(self, *_):
            self.steps.append(own[0].weight.detach().clone())

    own, data, trail = network(), digits(data_class, **FEW), Trail()
    task = task_class(own, train_encoder=True, encoder_lr=0.02, **SMALL)
    fitted(task, data, limit_train_batches=2, callbacks=[trail, EMAWeightAveraging(decay=0.7)]).save_checkpoint(
        "a.ckpt"
    )
    assert_close(own[0].weight, 0.7 * trail.steps[0] + 0.3 * trail.steps[1])
    expected = scored(task, data)
    assert scored(task_class.load_from_checkpoint("a.ckpt", encoder=network()), data) == expected
    fresh = task_class(network(), train_encoder=True, **SMALL)
    assert trainer().test(fresh, datamodule=data, ckpt_path="a.ckpt", verbose=False)[0] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        [*EPISODIC, "--model.head=prototypical"],
        [*EPISODIC, "--model.head=maml"],
        [*EPISODIC, "--trainer.precision=bf16-mixed"],
        [*AMONG_ALL, "--trainer.max_epochs=4", "--data.train_images=200"],
    ],
    ids=["prototypical", "maml", "mixed", "classification"],
)
def test_a_run_learns_and_opens_in_every_command(cli, flags):
    said = cli("run", *RUN, *flags, "--run_dir=run").out
    results = results_of("run")
    head, validated = (
        results["head"],
        [row["val/accuracy"] for row in read_metrics(Path("run")).values() if "val/accuracy" in row],
    )
    assert results["validation"]["accuracy"] == pytest.approx(max(validated))
    assert max(validated) > validated[0] + 3
    assert f"trained through the {head} head" in said
    assert results["encoder"]["trained_through"] == head
    assert len(list(Path("cache").glob("features/*/"))) == 1  # Of the final weights.

    shutil.rmtree("cache")
    assert "Tuning" not in cli("test", "--ckpt_path=run", "--run_dir=again").err
    assert all(results_of("again")[key] == results[key] for key in ("heads", "notes", "code"))
    if "--task=episodic" in flags and "--trainer.precision=bf16-mixed" not in flags:
        cli("evaluate", "digits", "--model=run", "--shots=1", "--queries=3", "--episodes=12", "--output=table")
        table = {row["head"]: row for row in rows(Path("table/table.csv").read_text())}
        for name in (head, "cosine"):
            assert float(table[name]["accuracy"]) == pytest.approx(results["heads"][name]["accuracy"], abs=1e-3)
        assert table["cosine"]["encoder"] == f"lenet trained through {head}"

    known = load_digits()
    for folder, chosen in (("examples", slice(0, 3)), ("new", slice(3, 7))):
        some = np.concatenate([np.flatnonzero(known.target == digit)[chosen] for digit in (0, 1, 7)])
        samples.folders(Path(folder), (15.9 * known.images[some]).astype(np.uint8), known.target[some].astype(str))
    labelled = rows(cli("classify", "new", "--support=examples", "--model=run", "--save=saved.pt").out)
    assert sum(row["label"] == Path(row["path"]).parent.name for row in labelled) >= 10
    cli("export", "saved.pt", "--output=export", "--format=pt2")
    predictor = Predictor.load(Path("saved.pt"))
    stored = torch.load("run/checkpoints/best.ckpt")["state_dict"]["model.encoder.network.0.weight"]
    assert_close(predictor.encoder.network[0].weight, stored)
    pixels = predictor.encoder.probe(2)
    exported = torch.export.load("export/model.pt2").module()(pixels)[0]
    assert_close(exported, predictor(predictor.encoder(pixels))[0], atol=1e-4, rtol=1e-3)


class Stop(Callback):
    armed = False

    def on_train_batch_start(self, trainer, *_):
        if Stop.armed and trainer.current_epoch == 1:
            raise InputError("Stopped.")


@pytest.mark.parametrize("flags", [[*EPISODIC, "--model.head=cosine", "--data.train_episodes=6"], [*AMONG_ALL]])
def test_a_stopped_run_resumes_exactly(cli, refused, monkeypatch, flags):
    command = ["run", *RUN, *flags, "--model.augmentation=affine"]
    command += [f"--trainer.callbacks+={__name__}.Stop"]
    cli(*command, "--run_dir=whole")
    monkeypatch.setattr(Stop, "armed", True)
    refused(*command, "--run_dir=run")
    monkeypatch.setattr(Stop, "armed", False)
    samples.photos(Path("other"), list("01234"), 5)
    elsewhere = ["test", "--ckpt_path=run", "--data.dataset=folder", "--data.root=other", "--run_dir=elsewhere"]
    if "--task=classification" in flags:  # Its controls could only be tuned on its own classes.
        assert "No controls have been tuned" in refused(*elsewhere)
    else:
        assert "hyperbolic" in cli(*elsewhere).out
    assert "Resuming from" in cli(*command, "--run_dir=run").err
    assert figures_of("run") == figures_of("whole")


def test_training_that_goes_on_from_a_checkpoint_resumes_too(cli, refused, monkeypatch):
    cli("fit", *RUN, *EPISODIC, "--model.head=cosine", "--data.train_episodes=6", "--run_dir=first")
    command = ["fit", "--ckpt_path=first", f"--trainer.callbacks+={__name__}.Stop", "--run_dir=further"]
    monkeypatch.setattr(Stop, "armed", True)
    refused(*command)
    monkeypatch.setattr(Stop, "armed", False)
    assert "Resuming from" in cli(*command).err
    models = ["--model", "First=first", "Early=further/checkpoints/last.ckpt"]
    cli("evaluate", "digits", *models, "--shots=1", "--episodes=4", "--output=table")
    assert {"First", "Early"} <= {row["head"] for row in rows(Path("table/table.csv").read_text())}


def test_seeds_make_one_row_although_each_ends_with_its_own_encoder(cli):
    for seed in (0, 1):
        cli("run", *RUN, *EPISODIC, f"--seed_everything={seed}", "--trainer.max_epochs=1", f"--run_dir=runs/{seed}")
    assert results_of("runs/0")["encoder"]["fingerprint"] != results_of("runs/1")["encoder"]["fingerprint"]
    cli("evaluate", "digits", "--model=runs", "--methods=simpleshot", "--shots=1", "--episodes=4", "--output=table")
    runs = {row["head"]: row["runs"] for row in rows(Path("table/table.csv").read_text())}
    assert runs == dict.fromkeys(["adaptive", "hyperbolic", "cosine", "simpleshot"], "2")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--encoder.name=identity"], "has no weights to train"),
        ([*EPISODIC, "--model.head=maml", "--model.train_encoder=false"], "Set model.train_encoder to true"),
        (["--model.head=anil"], "scores episodes only"),
        ([*EPISODIC, "--model.controls=[maml]"], "is no control"),
        ([*EPISODIC, "--model.head=maml", "--data.ways=3"], "Set its init_args.ways to data.ways, 3"),
        ([*EPISODIC, "--model.head=anil", "--model.freeze_batch_norm=true"], "needs batch statistics"),
        (["--model.encoder_lr=0"], "must be above 0"),
        (["--model.encoder_lr=1e30"], "Lower model.lr and model.encoder_lr"),
    ],
)
def test_mistakes_are_named(refused, flags, words):
    assert words in refused("fit", *RUN, *flags)
