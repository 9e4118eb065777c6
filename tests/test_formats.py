"""Files of every released format must keep opening. The fixtures are never written again.

``format_1`` is a run on scikit-learn's digits, shrunk to 2×2 pixels, and a classifier made from its head.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import results_of

from hypmetric import FewShotClassifier

FIXTURE = Path(__file__).parent / "fixtures/format_1"


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(FIXTURE, "old")


def test_the_checkpoint_gives_its_results_again(cli):
    cli("test", "--ckpt_path=old/checkpoints/best.ckpt", "--run_dir=new")
    old, new = results_of("old"), results_of("new")
    assert old["format"] == 1
    assert old["validation"]["step"] > 0
    assert old.keys() <= new.keys()
    for name, head in old["heads"].items():
        assert new["heads"][name] == pytest.approx(head, abs=0.3)  # One image, for another processor's rounding.


def test_the_run_folder_still_reports_and_resumes(cli):
    cli("report", "old")
    assert f"{results_of('old')['heads']['adaptive']['accuracy']:.2f}" in Path("old/report.html").read_text()
    Path("old/results.json").unlink()
    assert "Resuming from" in cli("run", "old/config.yaml", "--run_dir=old").err


def test_the_saved_classifier_gives_its_probabilities_again():
    expected = json.loads(Path("old/classifier.json").read_text())
    classifier = FewShotClassifier.load("old/classifier.pt")
    assert classifier.classes_.tolist() == expected["classes"]
    np.testing.assert_allclose(classifier.predict_proba(expected["features"]), expected["probabilities"], atol=1e-4)


def test_a_later_format_asks_for_an_upgrade(refused):
    torch.save({**torch.load("old/checkpoints/best.ckpt"), "format": 99}, "future.ckpt")
    assert "Upgrade hypmetric" in refused("test", "--ckpt_path=future.ckpt")
    Path("old/results.json").write_text(json.dumps({**results_of("old"), "format": 99}))
    assert "Upgrade hypmetric" in refused("report", "old")
