"""``FewShotClassifier``."""

from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from conftest import EPISODES
from PIL import Image
from sklearn.utils.estimator_checks import parametrize_with_checks

from hypmetric import EpisodicTask, FewShotClassifier, InputError
from hypmetric.predictor import candidates, model


@parametrize_with_checks([FewShotClassifier()])
def test_scikit_learn_conventions(estimator, check, monkeypatch):
    monkeypatch.setattr(candidates, "STEPS", 2)  # The checks fit dozens of times.
    check(estimator)


def blobs(each, seed, classes=6):
    labels = np.arange(classes * each) % classes
    return 1.6 * np.eye(12)[labels] + np.random.default_rng(seed).normal(size=(len(labels), 12)), labels


def test_the_estimate_and_the_probabilities_hold_on_new_data():
    state = torch.get_rng_state()
    classifier, (x, y) = FewShotClassifier().fit(*blobs(50, 0)), blobs(500, 1)
    assert torch.equal(state, torch.get_rng_state())
    accuracy = classifier.score(x, y)
    assert 0.5 < accuracy < 0.7
    assert classifier.estimated_accuracy_ == pytest.approx(accuracy, abs=0.07)
    assert classifier.predict_proba(x).max(1).mean() == pytest.approx(accuracy, abs=0.07)


def test_the_generator_is_trained_where_it_helps():
    random = np.random.default_rng(0)
    y = np.arange(900) % 2  # Classes with one centre and different spreads: no prototype tells them apart.
    x = random.normal(size=(900, 8)) * np.where((np.arange(8) < 4) == y[:, None], 1, 0.25) + 0.3 * y[:, None]
    chosen, fixed = (FewShotClassifier(train_generator=flag).fit(x[:400], y[:400]) for flag in (None, False))
    assert "trained on the support set" in chosen.method_
    assert chosen.score(x[400:], y[400:]) > fixed.score(x[400:], y[400:]) + 0.03


def test_uneven_classes_down_to_one_example():
    pair = FewShotClassifier().fit([[1, 0], [0, 1]], ["a", "b"])
    assert (pair.predict([[0.1, 2], [3, 1]]).tolist(), pair.estimated_accuracy_) == (["b", "a"], None)
    x, y = blobs(20, 0, classes=2)
    uneven = FewShotClassifier(train_generator=True).fit([*x, 9 * np.eye(12)[5]], [*y, 7])
    assert uneven.predict([9 * np.eye(12)[5]]).tolist() == [7]


def test_paths_images_and_arrays_agree_and_survive_saving(monkeypatch):
    paths = sorted(samples.photos(Path("photos"), ["a", "b", "c"], 3).rglob("*.png"))
    labels, arrays = [path.parent.name for path in paths], np.stack([np.asarray(Image.open(path)) for path in paths])
    classifier = FewShotClassifier(encoder="identity", image_size=8).fit(paths, labels)
    classifier.save("model.pt")
    loaded, expected = FewShotClassifier.load("model.pt"), classifier.predict_proba(paths)
    assert loaded.get_params() == classifier.get_params()
    for form in (
        list(map(str, paths)),
        np.array(paths),
        list(map(Image.fromarray, arrays)),
        arrays,
        arrays.transpose(0, 3, 1, 2),
    ):
        np.testing.assert_array_equal(loaded.predict_proba(form), expected)
    monkeypatch.setattr(model, "PAIRS", 7)
    assert loaded.predict(paths).tolist() == labels
    with pytest.raises(InputError, match=r"Cannot read gone\.png: there is no such file"):
        loaded.predict(["gone.png"])
    with pytest.raises(InputError, match="fitted on features"):
        FewShotClassifier().fit(*blobs(2, 0)).predict(paths)


def test_a_runs_head_serves_new_classes(cli):
    cli("fit", *EPISODES, "--run_dir=run")
    head = EpisodicTask.load_from_checkpoint("run").head.eval()
    support, queries = torch.rand(3, 2, 192), torch.rand(40, 192)
    classifier = FewShotClassifier(model="run").fit(support.flatten(0, 1).numpy(), [0, 0, 1, 1, 2, 2])
    assert classifier.predict(queries.numpy()).tolist() == head(support, queries).argmax(-1).tolist()
