"""Files of every released format must keep opening. The fixtures are never written again.

``format_1`` holds two runs and a pretrained encoder on scikit-learn's digits, shrunk to a few pixels, and classifiers
and distances fitted to generated data, each with the answers that it gave then. ``format_2`` has the same kinds of
file, and tiny transformers of nine families that were stored under two versions of ``transformers``. ``format_3``
was stored under 5.0.0, and has a range for deep images, two views of a photo, and an origin of features. It also has
runs on untidy groups and copies, some with settings that their heads lack, and a classifier with a MAML head.
``format_4`` has runs that remember their photos, groups and features, an encoder that knows its classes, and a
classifier with its head's own novelty. ``features_1`` has both kinds of file of ``hypmetric encode``, of generated
photos in groups, and a run on them.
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
from conftest import FIXTURES, QUICK, results_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hypmetric import AdaptiveDistance, FewShotClassifier
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.formats import checkpoints

FIXTURE = FIXTURES / "format_1"
TWO = FIXTURE.with_name("format_2")
THREE = FIXTURE.with_name("format_3")
FOUR = FIXTURE.with_name("format_4")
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
            if column.startswith(("probability", "novelty", "group_p")):
                assert float(cell) == pytest.approx(float(old_cell), abs=2e-4)
            elif column not in ("full_path", "checksum"):  # These depend on the folder, and on Pillow's compression.
                assert cell == old_cell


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
        assert (classifier.method_, classifier.agreement_) == (EXPECTED["method"], EXPECTED["estimate"])
        np.testing.assert_allclose(classifier.predict_proba(EXPECTED["features"]), EXPECTED["probabilities"], atol=1e-4)


def test_the_pretrained_encoder_opens_and_is_found_in_the_cache(cli):
    (path,) = Path("old/encoders").glob("*/encoder.pt")
    image = torch.arange(48, dtype=torch.uint8).view(1, 3, 4, 4) * 5
    features = build_encoder(EncoderSettings("lenet", checkpoint=str(path)))(image)[0]
    np.testing.assert_allclose(features, EXPECTED["encoder_features"], atol=1e-4)
    shutil.copytree("old/encoders", "cache/encoders")
    pretraining = ["--encoder.size=4", "--pretrain.epochs=1", "--pretrain.precision=32-true"]
    assert (
        "Reusing the pretrained encoder" in cli("fit", "digits", *pretraining, *QUICK, "--model.controls=[cosine]").err
    )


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
    """A run on a joined encoder, and a classifier with a class tree, a pool and a cut for unknowns."""
    shutil.copytree(TWO, "two")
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


@pytest.mark.parametrize("folder", [TWO, THREE], ids=["format 2", "format 3"])
def test_a_pickle_gives_its_probabilities_again(folder):
    classifier = pickle.loads((folder / "estimator.pkl").read_bytes())
    expected = json.loads((folder / "expected.json").read_text())
    assert (classifier.method_, classifier.agreement_) == (expected["method"], expected["estimate"])
    np.testing.assert_allclose(classifier.predict_proba(expected["features"]), expected["probabilities"], atol=1e-4)


def test_a_run_of_format_2_keeps_its_split_of_data_with_copies(cli):
    samples.photos(Path("examples"), ["a", "b", "c"], 8)
    for path in list(Path("examples").glob("*/[1-4].png")):
        shutil.copy(path, path.with_name(f"copy{path.name}"))
    cli("predict", f"--ckpt_path={TWO}/copies", "--data.root=examples", "--run_dir=new")
    assert_same_table("new/predictions.csv", TWO / "copies/predictions.csv")
    cli("fit", TWO / "copies/config.yaml", "--data.root=examples", "--run_dir=again")
    cli("predict", "--ckpt_path=again", "--data.root=examples")
    assert_same_table("again/predictions.csv", TWO / "copies/predictions.csv")


def test_a_classifier_of_format_2_still_crops_and_stretches_each_image(cli):
    for number, image in enumerate(samples.pictures(2, 6, 16)[0]):
        values = image[:8, :, 0].astype("<u2") * 4 + 1000 * (number % 3)
        samples.write(Path(f"deep/{number // 6}/{number}.png"), samples.png(values))
    cli("classify", f"--model={TWO}/deep.pt", *sorted(Path("deep").rglob("*.png"))[1::2], "--output=new.csv")
    assert_same_table("new.csv", TWO / "deep.csv")


@pytest.mark.parametrize("stored", ["5.0/classifier.pt", "5.27/classifier.pt", "5.0/run"])
def test_transformers_of_any_version_give_their_tables_again(cli, stored):
    samples.photos(Path("photos"), ["a", "b", "c", "d"], 2, seed=1)
    model = TWO / f"transformers_{stored}"
    cli("classify", f"--model={model}", "photos", "--top_k=2", "--output=new.csv", "--save=again.pt")
    assert_same_table("new.csv", model.with_suffix(".csv"))
    cli("classify", "--model=again.pt", "photos", "--top_k=2", "--output=again.csv")
    assert_same_table("again.csv", model.with_suffix(".csv"))


def test_a_pickle_and_a_pretrained_encoder_of_transformers_5_0():
    folder = TWO / "transformers_5.0"
    expected, (file,) = json.loads((folder / "expected.json").read_text()), folder.glob("encoders/*/encoder.pt")
    paths = sorted(samples.photos(Path("photos"), ["a", "b", "c", "d"], 2, seed=1).rglob("*.png"))
    classifier = pickle.loads((folder / "classifier.pkl").read_bytes())
    np.testing.assert_allclose(classifier.predict_proba(paths), expected["pickle"], atol=1e-4)
    encoder = build_encoder(EncoderSettings(checkpoint=str(file)))
    np.testing.assert_allclose(encoder(encoder.probe())[0], expected["encoder"], atol=1e-4)


def test_a_run_of_transformers_5_0_knows_its_data_and_trains_on(cli):
    shutil.copytree(TWO / "transformers_5.0/run", "run")
    samples.photos(Path("examples"), ["a", "b", "c"], 8)
    cli("test", "--ckpt_path=run", "--data.root=examples", "--run_dir=tested")
    old, new = results_of("run"), results_of("tested")
    assert (new["heads"], new["data"]["images"], new["notes"]) == (old["heads"], old["data"]["images"], old["notes"])
    cli(
        "fit", "--ckpt_path=run/checkpoints/last.ckpt", "--data.root=examples", "--trainer.max_epochs=3", "--run_dir=on"
    )
    assert torch.load("on/checkpoints/last.ckpt")["global_step"] == 3
    cli("report", "run")
    assert f"{old['heads']['adaptive']['accuracy']:.2f}" in Path("run/report.html").read_text()
    assert Path("run/report.1.html").exists()  # No record shows that the old page is untouched.


@pytest.mark.parametrize("name", ["run", "classifier.pt"])
def test_format_3_gives_its_tables_again(cli, name):
    samples.wide_deep_photos(Path("photos"), 2, seed=1)
    cli("classify", f"--model={THREE / name}", "photos", "--top_k=2", "--output=new.csv")
    assert_same_table("new.csv", THREE / f"{Path(name).stem}.csv")
    if name == "run":
        samples.wide_deep_photos(Path("examples"), 8, seed=0)
        cli("test", f"--ckpt_path={THREE}/run", "--data.root=examples", "--run_dir=tested")
        assert results_of("tested")["heads"] == results_of(THREE / "run")["heads"]
        assert results_of("tested")["encoder"] == results_of(THREE / "run")["encoder"]
    else:
        cli("classify", f"--model={THREE / name}", "--add=photos", "--save=more.pt")
        assert [len(views) for views in torch.load("more.pt")["support"]["views"].values()] == [2] * (24 + 6)


@pytest.mark.parametrize("name", ["episodes", "idle", "busemann"])
def test_a_run_of_format_3_and_its_config_keep_their_split_and_episodes(cli, name):
    data, old = f"--data.root={samples.untidy_stations(Path('stations'))}", THREE / name
    cli("predict", f"--ckpt_path={old}", data, "--run_dir=predicted")
    assert_same_table("predicted/predictions.csv", old / "predictions.csv")
    cli("test", f"--ckpt_path={old}", data, "--run_dir=tested")
    assert results_of("tested")["heads"] == results_of(old)["heads"]
    cli("run", old / "config.yaml", data, "--run_dir=again")
    assert results_of("again")["data"]["fingerprint"] == results_of(old)["data"]["fingerprint"]
    assert results_of("again")["heads"]["cosine"] == results_of(old)["heads"]["cosine"]
    cli("report", old, "again", "--output=both.html")
    if name == "episodes":
        cli("fit", f"--ckpt_path={old}/checkpoints/last.ckpt", data, "--trainer.max_epochs=3", "--run_dir=longer")
        assert torch.load("longer/checkpoints/last.ckpt")["global_step"] == 6


def test_runs_of_format_4_keep_their_tests_and_know_what_they_have_seen(cli):
    manifest, _ = samples.untidy_stations(Path("stations")), samples.feature_file("set.npz", classes=15, each=6)
    for name, data in (("photos", manifest), ("features", "set.npz")):
        cli("test", f"--ckpt_path={FOUR / name}", f"--data.root={data}", f"--run_dir={name}")
        assert results_of(name)["heads"] == results_of(FOUR / name)["heads"]
    later = samples.table(Path("later.csv"), ["path", "label", "site"], samples.station_photos(Path(), range(7), 1, 1))
    cli("test", f"--ckpt_path={FOUR}/photos", f"--data.root={later}", "--run_dir=later")
    assert results_of("later")["data"]["left_out"] == 4 * 3  # Two of its six stations were held out.
    old = np.load("set.npz")
    np.savez("half.npz", features=old["features"].astype("f2"), labels=old["labels"])
    cli("test", f"--ckpt_path={FOUR}/features", "--data.root=half.npz", "--run_dir=half")
    assert results_of("half")["data"]["left_out"] == 60


def test_a_classifier_and_an_encoder_of_format_4(cli):
    samples.photos(Path("photos"), ["cat", "dog", "fox"], 2, seed=1)
    cli("classify", "photos", f"--model={FOUR}/classifier.pt", "--top_k=2", "--output=new.csv")
    assert_same_table("new.csv", FOUR / "classifier.csv")
    encoder = build_encoder(EncoderSettings(checkpoint=str(FOUR / "encoder.pt")))
    assert list(encoder.spec.trained_classes) == ["cat", "dog", "fox"]


def test_a_run_with_the_former_name_of_the_hyperbolic_protonet(cli):
    old = results_of(THREE / "protonet")["heads"]
    renamed = {name.replace("protonet", "hyp_protonet"): pytest.approx(figures) for name, figures in old.items()}
    assert set(renamed) >= {"hyp_protonet", "hyp_protonet_control"}
    cli("test", f"--ckpt_path={THREE}/protonet", "--run_dir=tested")
    assert results_of("tested")["heads"] == renamed
    cli("run", THREE / "protonet/config.yaml", "--run_dir=again")
    assert results_of("again")["heads"]["hyp_protonet"] == renamed["hyp_protonet"]
    cli("report", THREE / "protonet", "again", "--output=both.html")
    assert "Head: hyp_protonet." in Path("both.html").read_text()
    cli("classify", samples.photos(Path("photos"), ["a", "b"], 2), "--support=photos", f"--model={THREE}/protonet")


def test_a_maml_classifier_and_a_pretrained_encoder_of_format_3(cli):
    samples.photos(Path("photos"), ["cat", "dog", "fox"], 2, seed=1)
    cli("classify", "photos", f"--model={THREE}/maml.pt", "--top_k=2", "--output=new.csv")
    assert_same_table("new.csv", THREE / "maml.csv")
    shutil.copytree(THREE / "encoders", "cache/encoders")
    pretraining = ["--encoder.size=4", "--pretrain.epochs=1", "--pretrain.precision=32-true"]
    assert "Reusing the pretrained" in cli("fit", "digits", *pretraining, *QUICK, "--model.controls=[cosine]").err


@pytest.mark.parametrize(
    "name", ["convnets.GlobalMean", "published.TransformersNetwork", "resnet11.ResNet11", "resnet12.Block", "wrn.Block"]
)
def test_the_networks_that_a_pickle_of_format_1_may_name_are_found(name):
    module, name = name.split(".")
    found = pickle.loads(f"chypmetric.encoders.{module}\n{name}\n.".encode())
    assert (found.__module__.rpartition(".")[2], found.__name__) == (module, name)


@settings(max_examples=15, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    names=st.lists(
        st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")), min_size=2, max_size=4, unique=True
    ),
    sizes=st.lists(st.integers(1, 12), min_size=4, max_size=4),
    width=st.sampled_from([1, 3, 70]),
    offset=st.sampled_from([0, 1e3, 1e9]),
    seed=st.integers(0, 99),
)
def test_any_classifier_gives_the_same_answers_once_it_is_stored(names, sizes, width, offset, seed):
    random, numbers = np.random.default_rng(seed), np.repeat(range(len(names)), sizes[: len(names)])
    x = offset + 3 * random.normal(size=(4, width))[numbers] + random.normal(size=(len(numbers), width))
    fitted = FewShotClassifier().fit(x, [names[number] for number in numbers])
    Path("any.pt").unlink(missing_ok=True)
    fitted.save("any.pt")
    for opened in (FewShotClassifier.load("any.pt"), pickle.loads(pickle.dumps(fitted))):
        assert opened.classes_.tolist() == sorted(names)
        assert (opened.method_, opened.agreement_interval_) == (fitted.method_, fitted.agreement_interval_)
        np.testing.assert_array_equal(opened.predict_proba(x), fitted.predict_proba(x))
        np.testing.assert_array_equal(opened.novelty(x), fitted.novelty(x))


@settings(max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(place=st.floats(0, 1, exclude_max=True), flipped=st.integers(1, 255))
def test_a_file_with_any_byte_changed_is_refused_or_gives_the_same_contents(place, flipped):
    weights = torch.arange(300.0)
    data = bytearray(checkpoints.serialized({"weights": weights, "name": "wren"}, "control"))
    data[int(place * len(data))] ^= flipped
    Path("changed.pt").write_bytes(data)
    if (contents := checkpoints.load_cached(Path("changed.pt"), "control")) is not None:
        assert (contents["weights"].tolist(), contents["name"]) == (weights.tolist(), "wren")


@pytest.mark.parametrize("file", ["features.parquet", "features.npz"])
def test_encoded_features_and_a_run_on_them_give_their_results_again(cli, file):
    stored = shutil.copytree(FIXTURES / "features_1", Path("encoded"))
    cli("test", f"--ckpt_path={stored / 'run'}", f"--data.root={stored / file}", "--run_dir=new")
    old, new = results_of(stored / "run"), results_of("new")
    assert (new["encoder"], new["data"]["fingerprint"]) == (old["encoder"], old["data"]["fingerprint"])
    assert new["heads"]["adaptive"] == pytest.approx(old["heads"]["adaptive"])
