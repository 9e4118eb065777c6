"""The callbacks that count curvatures and hard queries."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import CLASSIFICATION, EPISODES, results_of, table_of
from plain_trainers import fitted, scored

from hypmetric import ClassificationData, ClassificationTask
from hypmetric.callbacks import CurvatureHistogram, HardPairRatio
from hypmetric.callbacks.csv_logger import MetricsFile, read_metrics
from hypmetric.heads.mining import Miner


def test_callbacks_count_without_reading_values_on_the_host():
    outputs = {
        "curvature": torch.tensor([[0.0, 0.5], [1.0, 0.6], [torch.nan] * 2]),
        "hard": torch.tensor([1, 1, 0]) > 0,
        "correct": torch.tensor([0, 1, 1]) > 0,
    }
    for callback, expected in ((CurvatureHistogram(bins=4), [1, 0, 2, 1]), (HardPairRatio(), [2, 1, 1, 1])):
        assert callback.count(outputs).tolist() == expected
        for _ in range(2):  # A meta tensor has no values, so any transfer would raise.
            callback.add("train", {name: tensor.to("meta") for name, tensor in outputs.items()})


def test_the_package_gives_its_callbacks():
    code = "import hypmetric; hypmetric.callbacks.HardPairRatio(), hypmetric.callbacks.CurvatureHistogram()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("flags", [CLASSIFICATION, EPISODES], ids=["classification", "episodes"])
def test_the_ratio_is_that_of_the_threshold_although_training_adapts_every_query(cli, flags):
    cli("run", *flags, "--model.hard_share=0.3", "--model.dropout=0", "--run_dir=run")
    logged, results = read_metrics(Path("run")), results_of("run")
    validations = [row for row in logged.values() if "val/hard_ratio" in row]
    assert len(validations) > 1
    for row in validations:
        share = row["val/hard_ratio"]
        assert share == pytest.approx(0.3, abs=0.01)
        mixed = share * row["val/hard_accuracy"] + (1 - share) * row["val/easy_accuracy"]
        assert mixed == pytest.approx(row["val/accuracy"], abs=1e-3)
        pairs = sum(count for name, count in row.items() if name.startswith("val/curvature_bin"))
        assert pairs == pytest.approx(
            share * (1500 / 2 if flags is EPISODES else 10 * results["data"]["images"]["val"])
        )
    (trained, *_), tested = [row for row in logged.values() if "train/hard_ratio" in row], logged[max(logged)]
    assert 0.05 < trained["train/hard_ratio"] < 0.7
    assert trained["train/easy_accuracy"] > trained["train/hard_accuracy"]
    assert [tested[f"test/{kind}_accuracy"] for kind in ("easy", "hard")] == pytest.approx(
        [results["mining"][kind]["adapted"] for kind in ("easy", "hard")]
    )


def test_mining_takes_the_smallest_share_within_a_standard_error_of_the_best():
    ratios, miner = torch.linspace(0, 1, 400)[:, None], Miner()
    adapted = (torch.arange(400) % 2).double()[:, None]  # Half is right, so a standard error is ten queries.
    for lost_if_half_is_easy, expected in ((9, 0.5), (11, 1.0)):
        fixed = adapted.clone()
        fixed[1 : 2 * lost_if_half_is_easy : 2] = fixed[200:] = 0
        miner.choose(ratios, fixed, adapted, [0.25, 0.5, 1.0])
        assert miner.share == expected


def test_a_task_brings_both_callbacks_with_its_heads_range_and_the_users_own_replaces_ours():
    def counts(*callbacks):
        bounds = {"curvature_range": (1, 3), "base_curvature": 2.05}
        task = ClassificationTask("identity", size=8, controls=["cosine"], threshold=0, lr=1e-9, **bounds)
        logger = MetricsFile(Path(f"logs{len(callbacks)}"))
        trainer = fitted(task, ClassificationData("digits"), callbacks=list(callbacks), logger=logger)
        assert sum(isinstance(one, CurvatureHistogram) for one in trainer.callbacks) == 1
        assert scored(task, ClassificationData("digits"))["test/hard_ratio"] == 1
        row = table_of(f"logs{len(callbacks)}/curvature.csv")[-1]
        return {name[-2:] for name, count in row.items() if name.startswith("train") and float(count or 0)}

    assert counts() == {"10"}
    assert counts(CurvatureHistogram(bins=4)) == {"02"}
    assert counts(CurvatureHistogram(0, 10), HardPairRatio()) == {"04"}
