"""Two real processes on the CPU."""

import shutil
import subprocess
import sys

import pytest
import samples
from conftest import CLASSIFICATION, EPISODES, HYPMETRIC, ROOT, results_of

TWO = ["--trainer.accelerator=cpu", "--trainer.devices=2"]
STRATEGY = ["--trainer.strategy={class_path: own_parts.Patient}"]


def launch(*command):
    finished = subprocess.run(command, capture_output=True, text=True, timeout=250)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("paired gain") == 1


def check_equal(two, one):
    assert two["hardware"]["processes"] == 2
    assert all(two[key] == one[key] for key in ("heads", "gain", "episodes", "images", "hard_ratio", "validation"))


@pytest.mark.slow
def test_every_stage_is_shared_and_no_episode_counts_twice(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    pretraining = ["--encoder.name=lenet", "--pretrain.epochs=1", "--pretrain.precision=32-true"]
    # Nine test episodes do not divide by two. At this threshold most steps leave a process with no hard query.
    mining = ["--model.threshold=0.999", "--model.mine_in_training=true"]
    launch(HYPMETRIC, "run", *EPISODES, *pretraining, *mining, *TWO, *STRATEGY, "--run_dir=two")
    shared = samples.cached_rows()
    shutil.rmtree("cache/features")
    cli("test", "--ckpt_path=two", "--trainer.devices=1", "--run_dir=one")
    assert samples.cached_rows() == shared
    check_equal(results_of("two"), results_of("one"))
    assert results_of("two")["episodes"] == 9


@pytest.mark.slow
def test_under_torchrun_training_matches_one_process(cli):
    flags = [*CLASSIFICATION, "--model.dropout=0"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch(*torchrun, "--master-port=29617", "-m", "hypmetric", "run", *flags, *TWO, "--run_dir=two")
    cli("test", "--ckpt_path=two", "--trainer.devices=1", "--run_dir=one")
    check_equal(results_of("two"), results_of("one"))
    cli("run", *flags, "--run_dir=alone")  # The batch is divided, not multiplied, so the steps are the same.
    accuracies = [results_of(folder)["heads"]["adaptive"]["accuracy"] for folder in ("two", "alone")]
    assert accuracies[0] == pytest.approx(accuracies[1], abs=0.6)


@pytest.mark.slow
def test_two_processes_train_one_encoder(cli):
    encoder = ["--encoder.name=lenet[4]", "--encoder.pretrained=false"]  # The layers after that stage are unused.
    flags = [*CLASSIFICATION, *encoder, "--model.train_encoder=true", "--data.train_images=30", "--data.batch_size=32"]
    flags += ["--model.lr=3e-3", "--model.augmentation=none", "--trainer.max_epochs=5"]  # Shifts ruin 8 px digits.
    launch(HYPMETRIC, "run", *flags, *TWO, "--run_dir=two")
    cli("test", "--ckpt_path=two", "--trainer.devices=1", "--run_dir=one")
    check_equal(results_of("two"), results_of("one"))
    assert not results_of("two")["untrained"]


@pytest.mark.slow
def test_two_simulated_gpus_exchange_no_tensor_that_is_on_the_cpu():
    pretraining = ["--encoder.name=lenet", "--pretrain.epochs=1", "--pretrain.precision=32-true"]
    gpus = ["--trainer.accelerator=cuda", "--trainer.devices=2", "--data.train_images=30", "--run_dir=two"]
    command = [sys.executable, ROOT / "tests/simulated_device.py", "run"]
    launch(*command, *EPISODES, *pretraining, *gpus)
    assert (results_of("two")["hardware"]["device"], results_of("two")["hardware"]["processes"]) == ("cuda:0", 2)
    launch(*command, *CLASSIFICATION, *pretraining, "--model.train_encoder=true", *gpus, "--run_dir=through")
    assert results_of("through")["encoder"]["trained_through"] == "adaptive"
