"""Files of every released format must keep opening. The fixtures are never written again.

``format_1`` holds two runs and a pretrained encoder on scikit-learn's digits, shrunk to a few pixels, and classifiers
and distances fitted to generated data, each with the answers that it gave then.
"""

import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from conftest import QUICK, results_of

from hypmetric import AdaptiveDistance, FewShotClassifier
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.settings import EncoderSettings

FIXTURE = Path(__file__).parent / "fixtures/format_1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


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


def assert_same_table(new, old):
    """Every old column, in its place, with the same text or nearly the same number."""
    new, old = (list(csv.reader(Path(path).read_text(encoding="utf-8-sig").splitlines())) for path in (new, old))
    assert new[0][: len(old[0])] == old[0]
    for row, old_row in zip(new[1:], old[1:], strict=True):
        for column, cell, old_cell in zip(old[0], row, old_row, strict=False):
            assert (
                float(cell) == pytest.approx(float(old_cell), abs=2e-4)
                if column.startswith(("probability", "novelty", "group_p"))
                else cell == old_cell
            )


def test_the_episodic_run_predicts_as_it_did_and_trains_on(cli):
    cli("predict", "--ckpt_path=old/episodic", "--run_dir=new")
    assert_same_table("new/predictions.csv", "old/episodic.csv")
    assert "Tuning" not in cli("test", "--ckpt_path=old/episodic", "--run_dir=tested").err
    assert results_of("tested")["heads"] == results_of("old/episodic")["heads"]
    cli("fit", "--ckpt_path=old/episodic/checkpoints/last.ckpt", "--trainer.max_epochs=3", "--run_dir=longer")
    assert torch.load("longer/checkpoints/last.ckpt")["global_step"] == 30


def test_the_photo_classifier_writes_its_table_again(cli):
    paths = sorted(samples.photos(Path("photos"), ["a", "b", "猫"], 2, seed=1).rglob("*.png"))
    cli("classify", "--model=old/photos.pt", "photos", "--top_k=2", "--output=new.csv")
    assert_same_table("new.csv", "old/photos.csv")
    pickled = pickle.loads(Path("old/photo_estimator.pkl").read_bytes())
    np.testing.assert_allclose(pickled.predict_proba(paths), EXPECTED["photo_probabilities"], atol=1e-4)


def test_the_estimator_opens_saved_pickled_and_pickled_again():
    pickled = pickle.loads(Path("old/estimator.pkl").read_bytes())
    for classifier in (FewShotClassifier.load("old/estimator.pt"), pickled, pickle.loads(pickle.dumps(pickled))):
        assert classifier.classes_.tolist() == ["ant", "bee", "cat"]
        assert (classifier.method_, classifier.estimated_accuracy_) == (EXPECTED["method"], EXPECTED["estimate"])
        np.testing.assert_allclose(classifier.predict_proba(EXPECTED["features"]), EXPECTED["probabilities"], atol=1e-4)


def test_the_pretrained_encoder_opens_and_is_found_in_the_cache(cli):
    (path,) = Path("old/encoders").glob("*/encoder.pt")
    image = torch.arange(48, dtype=torch.uint8).view(1, 3, 4, 4) * 5
    features = build_encoder(EncoderSettings("lenet", checkpoint=str(path)))(image)[0]
    np.testing.assert_allclose(features, EXPECTED["encoder_features"], atol=1e-4)
    shutil.copytree("old/encoders", "cache/encoders")
    recipe = ["--encoder.size=4", "--pretrain.epochs=1", "--pretrain.precision=32-true"]
    assert "Reusing the pretrained encoder" in cli("fit", "digits", *recipe, *QUICK, "--model.controls=[cosine]").err


def test_the_weights_of_a_distance_load_strictly():
    for case in torch.load("old/distances.pt"):
        distance = AdaptiveDistance(6, 2, **case["keywords"])
        distance.load_state_dict(case["weights"])
        torch.testing.assert_close(distance(case["queries"], case["prototypes"]), case["distances"])


def test_a_later_format_asks_for_an_upgrade(refused):
    torch.save({**torch.load("old/checkpoints/best.ckpt"), "format": 99}, "future.ckpt")
    assert "Upgrade hypmetric" in refused("test", "--ckpt_path=future.ckpt")
    Path("old/results.json").write_text(json.dumps({**results_of("old"), "format": 99}))
    assert "Upgrade hypmetric" in refused("report", "old")


@pytest.mark.parametrize("name", ["run", "classifier.pt"])
def test_format_2_gives_its_tables_again(cli, name):
    """A run on a joined encoder, and a classifier with a class tree, a pile and a cut for unknowns."""
    shutil.copytree(FIXTURE.with_name("format_2"), "two")
    samples.photos(Path("photos"), ["a", "b", "c", "d"], 2, seed=1)
    cli("classify", f"--model=two/{name}", "photos", "--top_k=2", "--output=new.csv")
    assert_same_table("new.csv", f"two/{Path(name).stem}.csv")
    if name == "run":
        cli("test", "--ckpt_path=two/run", "--run_dir=tested")
        assert results_of("tested")["heads"]["adaptive"] == pytest.approx(
            results_of("two/run")["heads"]["adaptive"], abs=0.3
        )
    else:
        cli("classify", "--model=two/classifier.pt", "--add=photos", "--save=more.pt")
        assert len(torch.load("more.pt")["support"]["labels"]) == 12 + 8
