"""What a classifier learns from a few examples and a pool, and what it claims about itself."""

from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from conftest import CLASSIFICATION, EPISODES, results_of
from scipy.stats import binomtest
from sklearn.datasets import load_digits

from hypmetric import FewShotClassifier, InputError
from hypmetric.predictor.predictor import Predictor
from hypmetric.scoring.intervals import wilson_interval

DIM = 96


def embeddings(sizes, seed, noise=1.6, disturbed=0.8):
    """Classes around one common direction, with a few strong nuisance directions, as an encoder's features have."""
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    centres, nuisance = 2 + fixed.normal(size=(30, DIM)), fixed.normal(size=(3, DIM))
    labels = np.repeat(np.arange(len(sizes)), sizes)
    spread = noise * random.normal(size=(len(labels), DIM))
    spread += disturbed * random.normal(size=(len(labels), 3)) @ nuisance
    return centres[labels] + spread, labels


def test_more_examples_of_one_class_do_not_harm_the_others():
    (queries, truth), even, uneven = embeddings([0] + [100] * 9, 1), [], []
    for seed in range(5):
        x, y = embeddings([100] + [1] * 9, 10 + seed)
        even.append(FewShotClassifier().fit(x[99:], y[99:]).score(queries, truth))
        classifier = FewShotClassifier().fit(x, y)
        uneven.append(classifier.score(queries, truth))
        assert classifier.agreement_ is classifier.agreement_interval_ is None
    assert np.mean(uneven) >= np.mean(even) > 0.25


def test_the_estimate_weighs_classes_equally_and_says_which_it_covers():
    (queries, truth), errors = embeddings([100] * 10, 1, noise=2.2), []
    for seed in range(5):
        classifier = FewShotClassifier().fit(*embeddings([60] + [4] * 8 + [1], 10 + seed, noise=2.2))
        assert classifier.estimated_classes_.tolist() == list(range(9))
        accuracy, (low, high) = classifier.score(queries[truth < 9], truth[truth < 9]), classifier.agreement_interval_
        assert low - 0.05 < accuracy < high + 0.1  # The truth, on 900 new queries.
        errors.append(classifier.agreement_ - accuracy)
    assert -0.15 < np.mean(errors) < 0.05  # A fold has fewer examples to learn from.


@pytest.mark.parametrize("jitter", [0, 0.5])
def test_copies_raise_neither_the_estimate_nor_its_certainty(jitter):
    x, y = embeddings([4] * 8, 0, noise=2.5)
    copies = x.repeat(3, 0) + jitter * np.random.default_rng(0).normal(size=(3 * len(x), DIM))
    plain, copied = FewShotClassifier().fit(x, y), FewShotClassifier().fit(copies, y.repeat(3))
    assert plain.agreement_ < 0.8
    assert copied.agreement_ == pytest.approx(plain.agreement_, abs=0.15)
    assert np.diff(copied.agreement_interval_) == pytest.approx(np.diff(plain.agreement_interval_), abs=0.07)
    assert (
        FewShotClassifier().fit(copies.reshape(8, 12, DIM)[:, :3].reshape(-1, DIM), y[::4].repeat(3)).agreement_ is None
    )


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 10), (324, 324)])
def test_the_interval_is_wilsons(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right / count, count) == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize(
    ("sizes", "gain"),
    [([20] * 6, 0.1), ([24, 12, 6, 2, 0, 24], 0), ([20] * 9, 0), ([3] * 6, 0)],
    ids=["even", "skewed, with an absent class", "a third strangers", "small"],
)
def test_a_pile_helps_or_does_no_harm(sizes, gain):
    gains = []
    for seed in range(4):
        (x, y), (pool, truth) = embeddings([1] * 6, seed, disturbed=0.4), embeddings(sizes, 10 + seed, disturbed=0.4)
        plain, taught = FewShotClassifier().fit(x, y), FewShotClassifier().fit(x, y, unlabelled=pool)
        gains.append(taught.score(pool[truth < 6], truth[truth < 6]) - plain.score(pool[truth < 6], truth[truth < 6]))
    assert np.mean(gains) >= gain


@pytest.mark.parametrize("shots", [1, 5])
def test_of_digits_a_pool_of_the_classes_helps_and_an_awkward_one_does_no_harm(shots):
    (pixels, digits), scores = load_digits(return_X_y=True), []
    for seed in range(10 if shots == 1 else 4):
        random = np.random.default_rng(seed)
        x, y = pixels[order := random.permutation(len(digits))], random.permutation(10)[digits[order]]
        rows = np.concatenate([np.flatnonzero(y == label)[:shots] for label in range(4)])
        known, burst = x[y < 4][-120:], x[y == 1][-1] + random.normal(size=(100, 64))
        pools = [None, known, np.concatenate([known, burst]), x[y >= 4][:300], x[y == 0][-100:]]
        fits = [FewShotClassifier().fit(x[rows], y[rows], unlabelled=pool) for pool in pools]
        scores.append([fit.score(x[y < 4], y[y < 4]) for fit in fits])
    none, clean, with_burst, strangers, one_class = np.mean(scores, 0)
    assert min(clean, with_burst) > none + (0.05 if shots == 1 else 0)
    assert min(strangers, one_class) > none - 0.01


def test_a_burst_counts_once_and_far_strangers_have_no_say():
    (x, y), (pool, _), random = embeddings([2] * 4, 0), embeddings([15] * 4, 1), np.random.default_rng(0)
    burst, far = pool[0] + 0.05 * random.normal(size=(100, DIM)), random.normal(size=(200, DIM)) - 2
    classifier = FewShotClassifier().fit(x, y, unlabelled=np.concatenate([pool, burst, far]))
    assert 50 <= int(classifier.method_.split("refined by ")[1].split()[0]) <= 60
    assert "without the unlabelled" in FewShotClassifier().fit(x, y, unlabelled=far).method_


@pytest.mark.parametrize("shots", [1, 4])
@pytest.mark.parametrize("pooled", [False, True])
def test_sure_labels_are_right_and_a_photo_far_from_every_class_is_doubtful(shots, pooled):
    sure, strangers = [], np.random.default_rng(0).normal(size=(100, DIM)) * 3
    for seed in range(4):
        (x, y), (queries, truth) = embeddings([shots] * 4, seed, 1.2, 0.3), embeddings([30] * 4, 10 + seed, 1.2, 0.3)
        classifier = FewShotClassifier().fit(x, y, unlabelled=queries if pooled else None)
        probabilities = classifier.predict_proba(queries)
        sure += (probabilities.argmax(1) == truth)[probabilities.max(1) >= 0.9].tolist()
        assert classifier.predict_proba(strangers).max(1).mean() < 0.5
    assert len(sure) > 40
    assert np.mean(sure) >= 0.9


def test_a_small_pile_of_two_classes_does_not_fall_into_one():
    for seed in range(4):
        (x, y), (pool, truth) = embeddings([2, 2], seed, noise=1), embeddings([12, 12], 10 + seed, noise=1)
        assert FewShotClassifier().fit(x, y, unlabelled=pool).score(pool, truth) > 0.75


def test_a_classifier_from_a_pile_is_an_ordinary_one():
    (x, y), (pool, _) = embeddings([3] * 4, 0), embeddings([15] * 4, 1)
    classifier = FewShotClassifier().fit(x, y, unlabelled=pool)
    assert classifier.method_.endswith("refined by 60 unlabelled examples")
    together = classifier.predict_proba(pool)
    np.testing.assert_allclose([classifier.predict_proba([row])[0] for row in pool[:5]], together[:5], atol=1e-9)
    classifier.save("taught.pt")
    np.testing.assert_array_equal(FewShotClassifier.load("taught.pt").predict_proba(pool), together)
    shuffled = FewShotClassifier().fit(x, y, unlabelled=np.concatenate([pool[::-1], pool[:9], x]))
    np.testing.assert_array_equal(shuffled.predict_proba(pool), together)  # Order, repeats and examples are nothing.
    for tiny in (pool[:1], x):
        assert np.isfinite(FewShotClassifier().fit(x, y, unlabelled=tiny).predict_proba(pool)).all()
    with pytest.raises(ValueError, match="has 5 features"):
        FewShotClassifier().fit(x, y, unlabelled=pool[:, :5])


def test_logistic_regression_is_used_and_named_where_it_wins():
    random, y = np.random.default_rng(0), np.arange(300) % 3
    x = random.normal(size=(300, 4))
    x[:, 0] += 2.5 * (y - 1)
    x[y == 0, 1] += 6 * random.integers(2, size=100)  # Two clusters, which one prototype serves badly.
    classifier = FewShotClassifier(train_generator=False).fit(x, y)
    assert classifier.method_ == "logistic regression"
    classifier.save("model.pt")
    np.testing.assert_array_equal(FewShotClassifier.load("model.pt").predict_proba(x), classifier.predict_proba(x))


def test_unknowns_are_rejected_at_the_share_that_is_asked_for():
    classifier = FewShotClassifier().fit(*embeddings([20] * 5, 0, noise=1))
    queries, truth = embeddings([200] * 10, 1, noise=1)
    for share in (0.1, 0.4):
        rejected = classifier.set_params(unknown_share=share).predict_unknown(queries)
        assert rejected[truth < 5].mean() == pytest.approx(share, abs=0.1)
        assert rejected[truth >= 5].mean() > 0.9
    classifier.set_params(unknown_above=0.5).save("model.pt")
    np.testing.assert_array_equal(
        FewShotClassifier.load("model.pt").predict_unknown(queries), classifier.novelty(queries) > 0.5
    )
    with pytest.raises(InputError, match="No class has two different examples"):
        FewShotClassifier().fit(*embeddings([1] * 5, 0)).predict_unknown(queries)


@pytest.mark.parametrize("confidence", [0.3, 0.9, 1.0])
def test_the_group_is_the_deepest_node_that_is_probable_enough(confidence):
    parents = {0: "fruit/apple", 1: "fruit/apple", 2: ["fruit"], 3: "milk"}
    classifier = FewShotClassifier(confidence=confidence).fit(*embeddings([8] * 5, 0, noise=2.5), parents=parents)
    queries = embeddings([30] * 5, 1, noise=2.5)[0]
    leaves = ["fruit/apple/0", "fruit/apple/1", "fruit/2", "milk/3", "4"]
    for row, group, probability in zip(
        classifier.predict_proba(queries), *classifier.predict_group(queries), strict=True
    ):
        nodes = {"": 1.0}
        for node in ("fruit", "fruit/apple", "milk", *leaves):
            nodes[node] = sum(p for p, leaf in zip(row, leaves, strict=True) if f"{leaf}/".startswith(f"{node}/"))
        sure = [node for node in nodes if nodes[node] >= confidence]
        expected = max(sure, key=lambda node: (bool(node) + node.count("/"), nodes[node]))
        assert (group, probability) == (expected, pytest.approx(nodes[expected]))


def test_files_in_nested_folders_bring_their_tree():
    paths = sorted(samples.photos(Path("shop"), ["fruit/apple", "fruit/pear", "milk"], 3).rglob("*.png"))
    classifier = FewShotClassifier(encoder="identity", image_size=8, confidence=0.5)
    groups = classifier.fit(paths, [path.parent.name for path in paths]).predict_group(paths[::3])[0]
    assert groups.tolist() == ["fruit/apple", "fruit/pear", "milk"]


def test_a_run_is_calibrated_on_its_validation_data(cli):
    cli("run", *CLASSIFICATION, "--model.temperature=1", "--run_dir=run")  # Left alone, it would be far too unsure.
    predictor, digits = Predictor.load(Path("run")), load_digits()
    pixels = torch.tensor(digits.images * 255 / 16).round().byte()[:, None].expand(-1, 3, -1, -1)
    probabilities, hard = predictor(predictor.encoder(pixels))
    accuracy = (probabilities.argmax(1).numpy() == digits.target).mean()
    assert probabilities.amax(1).mean() == pytest.approx(accuracy, abs=0.04)
    assert hard.float().mean() == pytest.approx(0.25, abs=0.07)
    assert 100 * predictor.calibration.accuracy == pytest.approx(results_of("run")["validation"]["accuracy"], abs=0.5)


def test_at_one_shot_an_episodic_run_lends_its_calibration(cli):
    cli("fit", *EPISODES, "--run_dir=run")
    FewShotClassifier(model="run").fit(np.random.default_rng(0).random((3, 192)), [0, 1, 2]).save("one.pt")
    run, fitted = (Predictor.load(Path(name)).calibration for name in ("run", "one.pt"))
    assert (fitted.logit_scale, fitted.review_threshold, fitted.accuracy) == (
        run.logit_scale,
        run.review_threshold,
        None,
    )
    assert run.review_threshold != 0.9
