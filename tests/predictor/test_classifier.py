"""``FewShotClassifier``."""

import subprocess
import sys
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import torch
from conftest import EPISODES
from PIL import Image
from sklearn.utils.estimator_checks import parametrize_with_checks

from hypmetric import EpisodicTask, FewShotClassifier, InputError
from hypmetric.predictor import candidates, predictor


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
    assert classifier.agreement_ == pytest.approx(accuracy, abs=0.07)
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
    assert (pair.predict([[0.1, 2], [3, 1]]).tolist(), pair.agreement_) == (["b", "a"], None)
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
    monkeypatch.setattr(predictor, "PAIRS", 7)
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


def test_tensors_and_data_frames_give_what_arrays_give():
    x, y = blobs(4, 0)
    x = torch.tensor(x).bfloat16()
    expected = FewShotClassifier().fit(x.float().numpy(), y).predict_proba(x.float().numpy())
    frame = pd.DataFrame(x.float().numpy(), index=range(50, 74))
    for X, labels in (
        (x, torch.tensor(y)),
        (x.float().requires_grad_(), list(torch.tensor(y))),
        (list(x), iter(y)),
        (frame, pd.Series(y, dtype="category")),
        (pd.Series(list(frame.to_numpy())), pd.Series(y, dtype="Int64")),
    ):
        np.testing.assert_array_equal(FewShotClassifier().fit(X, labels).predict_proba(X), expected)


def test_one_path_and_a_data_frame_of_paths():
    paths = sorted(samples.photos(Path("photos"), ["a", "b"], 3).rglob("*.png"))
    frame = pd.DataFrame({"path": map(str, paths), "label": [path.parent.name for path in paths]}, index=range(5, 11))
    classifier = FewShotClassifier(encoder="identity", image_size=8).fit(frame["path"], frame["label"])
    assert classifier.predict("photos/b/1.png").tolist() == ["b"]
    assert classifier.predict(frame[["path"]]).tolist() == frame["label"].tolist()
    with pytest.raises(InputError, match="Pass its column of paths"):
        classifier.predict(frame)


@pytest.mark.parametrize(
    "labels",
    [["a", "b", np.nan], [0, 1, np.nan], ["a", "b", None], pd.array([0, 1, None]), np.array([0, 1, "NaT"], "M8[D]")],
)
def test_a_missing_label_is_no_class(labels):
    with pytest.raises(InputError, match=r"no label in the rows \[2\]"):
        FewShotClassifier().fit(np.eye(3), labels)


@pytest.mark.parametrize(
    "dates", [[date(2024, 1, 2), date(2023, 5, 6)], pd.Series(pd.to_datetime(["2024-01-02", "2023-05-06"]))]
)
def test_dates_as_labels_survive_saving(dates):
    FewShotClassifier().fit(np.eye(2), dates).save("dates.pt")
    answers = FewShotClassifier.load("dates.pt").predict(np.eye(2))
    assert answers.astype("M8[D]").astype(str).tolist() == ["2024-01-02", "2023-05-06"]


def test_features_of_any_usable_size_agree_and_others_are_refused():
    x, y = blobs(4, 0)
    fitted = FewShotClassifier().fit(x, y)
    for scale in (1e-10, 1e10):
        assert FewShotClassifier().fit(scale * x, y).predict(scale * x).tolist() == fitted.predict(x).tolist()
    for use in (lambda: fitted.predict(1e25 * x), *(partial(FewShotClassifier().fit, s * x, y) for s in (1e25, 1e-25))):
        with pytest.raises(InputError, match="Scale them"):
            use()


def test_one_array_is_one_image():
    images, labels = samples.pictures(3, 2, size=32)
    classifier = FewShotClassifier(encoder="identity", image_size=8).fit(images, labels)
    assert classifier.predict(images[4]).tolist() == [2]
    with pytest.raises(InputError, match="one image or three"):
        classifier.predict(images[4].transpose(2, 0, 1))


def test_the_estimator_speaks_only_when_verbose(capsys, monkeypatch):
    monkeypatch.setattr("hypmetric.runtime.console.log.handlers", [])
    pixels, labels = samples.pictures(2, 3)
    FewShotClassifier(encoder="identity", image_size=8).fit(list(pixels), labels)
    assert not capsys.readouterr().err
    FewShotClassifier(encoder="identity", image_size=6, verbose=True).fit(list(pixels), labels)
    assert "Encoding 6 new of 6 images.\nHead: the fixed" in capsys.readouterr().err


def test_a_long_search_shows_a_bar_only_when_verbose(capsys, caplog, monkeypatch):
    monkeypatch.setattr("hypmetric.runtime.console.log.handlers", [])
    caplog.set_level("WARNING", "hypmetric")
    monkeypatch.setattr("hypmetric.predictor.validation.SLOW", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    x, labels = np.random.default_rng(0).normal(size=(12, 4)), np.arange(12) % 2
    for verbose in (False, True):
        FewShotClassifier(verbose=verbose).fit(x, labels)
        assert ("Cross-validating" in capsys.readouterr().err) == verbose


def test_screening_on_the_first_folds_still_finds_a_clearly_better_head():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 4))
    labels = np.digitize(x[:, 0], [-0.5, 2])  # Class means are poor guides to such uneven slices.
    classifier = FewShotClassifier(train_generator=False).fit(x[:1200], labels[:1200])
    assert classifier.method_ == "logistic regression"
    assert classifier.score(x[1200:], labels[1200:]) > 0.95


@pytest.mark.slow
def test_a_saved_classifier_answers_without_the_training_libraries(cli):
    samples.photos(Path("photos"), ["a", "b"], 2)
    cli("classify", "--support=photos", "--encoder=identity", "--size=8", "--save=model.pt")
    script = """
import sys
from hypmetric.cli.main import main
assert main(["classify", "--model=model.pt", "photos"]) == 0
assert "timm" in sys.modules
assert not (found := {"lightning", "wandb", "sklearn", "scipy.optimize"} & set(sys.modules)), found
"""
    subprocess.run([sys.executable, "-c", script], check=True)
