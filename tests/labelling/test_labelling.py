"""The loop around ``classify``: feeding labels back, adding, sorting and scoring, with nothing lost."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from conftest import CLASSIFICATION, PLAIN, QUICK, ROOT, examples_of, results_of, rows
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from hypmetric import FewShotClassifier
from hypmetric.labelling.sorting import folder_names
from hypmetric.predictor.score.measuring import calibration_error

NAMES = ["=1+1", "two words", "猫"]


@pytest.fixture(autouse=True)
def photos(isolated):
    samples.photos(Path("examples"), NAMES, 4)
    samples.photos(Path("photos"), [*NAMES, "stranger"], 2, seed=1)


def contents(folder):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file() and "cache" not in path.parts
    }


def test_new_columns_follow_the_old_and_agree_with_the_estimator(cli):
    Path("examples/pets").mkdir()
    Path("examples/猫").rename("examples/pets/猫")
    table = rows(
        cli("classify", "photos", "--support=examples", *PLAIN, "--unknown", "--confidence=0.6", "--save=m.pt").out
    )
    old = "path,label,probability,hard,error,unknown,novelty,group,group_probability,full_path"
    assert ",".join(table[0]) == f"{old},source,predicted,checksum"
    assert [row["unknown"] for row in table if "stranger" in row["path"]] == ["true", "true"]
    assert table[-1]["group"] == "pets/猫"
    classifier, paths = FewShotClassifier.load("m.pt"), [row["path"] for row in table]
    np.testing.assert_allclose([float(row["novelty"]) for row in table], classifier.novelty(paths), atol=1e-5)
    assert [row["group"].lstrip("'") for row in table] == classifier.predict_group(paths)[0].tolist()
    assert rows(cli("classify", "photos", "--model=m.pt").out) == table
    assert "unknown" not in cli("classify", "photos", "--model=m.pt", "--no-unknown").out


def test_only_with_the_flag_does_a_query_depend_on_others(cli):
    alone = cli("classify", "photos/猫/2.png", "--support=examples", *PLAIN)
    assert "--unlabelled" in alone.err.splitlines()[-1]
    assert rows(cli("classify", "photos", "--support=examples", *PLAIN).out)[-1] == rows(alone.out)[0]
    taught = cli(
        "classify", "photos", "--support=examples", *PLAIN, "--unlabelled=photos/猫", "--unlabelled=photos/=1+1"
    )
    assert "refined by 4 unlabelled examples" in taught.err


def test_every_support_is_used_and_a_later_label_wins(cli):
    shutil.copy("examples/猫/1.png", samples.write(Path("later/dog/copy.png"), b""))
    Path("fix.csv").write_text("path,label\nexamples/猫/2.png,dog\n", encoding="utf-8")
    cli("classify", "--support=examples", "--support=later", "--support=fix.csv", *PLAIN, "--save=m.pt")
    examples = examples_of("m.pt")
    assert len(examples) == 12
    assert [name for name, label in examples.items() if label == "dog"] == ["later/dog/copy.png", "examples/猫/2.png"]


def test_the_table_can_be_fed_back_from_any_folder(cli, tmp_path, monkeypatch):
    samples.write(Path("photos/broken.jpg"), b"no")
    cli("classify", "photos", "--support=examples", *PLAIN, "--unknown_above=0.6", "--output=far/away/labels.csv")
    table = Path("far/away/labels.csv")
    table.write_bytes(
        table.read_bytes().replace(b",predicted,", b",given,").replace(b"source,given", b"source,predicted")
    )
    monkeypatch.chdir("examples")
    outcome = cli("classify", f"--support={tmp_path}/far/away/labels.csv", *PLAIN, "--save=../m.pt")
    assert "1 rows of" in outcome.err
    assert examples_of("../m.pt").items() > {(f"photos/{name}/{n}.png", name) for name in NAMES for n in (1, 2)}


def test_a_table_in_the_support_folder_does_not_become_the_support(cli):
    first = cli("classify", "photos", "--support=examples", *PLAIN).out
    cli("classify", "photos", "--support=examples", *PLAIN, "--output=examples/labels.csv")
    again = cli("classify", "photos", "--support=examples", *PLAIN)
    assert again.out == first
    assert "labels.csv holds the answers of `classify`, and is not read" in again.err


def test_adding_equals_fitting_on_everything_and_needs_no_old_photo(cli):
    samples.photos(Path("more"), [*NAMES, "stranger"], 3, seed=2)
    together = cli("classify", "photos", "--support=examples", "--support=more", *PLAIN).out
    cli("classify", "--support=examples", *PLAIN, "--save=m.pt")
    shutil.rmtree("examples")
    shutil.rmtree("cache")
    cli("classify", "--model=m.pt", "--add=more", "--save=m.pt")
    assert cli("classify", "photos", "--model=m.pt").out == together
    assert "replaces the model's classes" in cli("classify", "photos", "--model=m.pt", "--support=more").err


def test_adding_to_a_classifier_of_format_1(cli):
    samples.photos(Path("more"), ["a", "b", "猫", "new"], 3, seed=2)
    for name in ("b", "猫"):
        shutil.rmtree(f"more/{name}")
    outcome = cli("classify", "photos", f"--model={ROOT}/tests/fixtures/format_1/photos.pt", "--add=more")
    assert [row["label"] for row in rows(outcome.out)][::2] == ["a", "new", "b", "猫"]
    assert "has kept only its prototypes" in outcome.err


def test_nothing_is_overwritten(cli, refused):
    cli("classify", "--support=examples", *PLAIN, "--save=m.pt")
    cli("fit", *CLASSIFICATION, "--run_dir=run")
    Path("link.csv").symlink_to("m.pt")
    samples.write(Path("listed/labels.csv"), "path,label\n../photos/猫/1.png,a\n../photos/猫/2.png,b\n".encode())
    Path("locked").mkdir(mode=0o555)
    before = contents(".")
    shutil.rmtree("cache")
    for flags, words in (
        (["--model=m.pt", "--output=m.pt"], "would be lost"),
        (["--model=m.pt", "--review=link.csv"], "would be lost"),
        (["--model=m.pt", "--output=photos/../photos/猫/1.png"], "would be lost"),
        (["--model=m.pt", "--support=examples", "--save=m.pt"], "would be lost"),
        (["--model=run", "--save=run/checkpoints/best.ckpt"], "would be lost"),
        (["--support=examples", "--save=examples/猫/1.png"], "would be lost"),
        (["--support=listed", "--output=listed/labels.csv"], "would be lost"),
        (["--support=examples", "--save=same", "--output=same"], "also the file of --save"),
        (["--support=examples", "--output=m.pt/labels.csv"], "is not a folder"),
        (["--support=examples", "--output=locked/labels.csv"], "read-only"),
        (["--support=examples", "--sort=m.pt"], "is not a folder"),
        (["--support=examples", "--sort=examples/sorted"], "guesses would become examples"),
        (["--support=examples", "--add=examples"], "repeat --support"),
        (["--support=examples", "--confidence=90"], "at most 1"),
    ):
        assert words in refused("classify", "photos", *flags)
    assert contents(".") == before
    assert not Path("cache").exists()  # No work was done.
    assert "learned its classes" in refused("classify", "photos", "--model=run", "--add=examples")


@pytest.mark.parametrize("link", [[], ["--link"]], ids=["copies", "links"])
def test_sorting_moves_and_overwrites_nothing(cli, link):
    samples.write(Path("photos/broken.jpg"), b"no")
    shutil.copy("photos/猫/1.png", "photos/stranger/3.png")
    kept, before = samples.write(Path("photos/sorted/猫/1.png"), b"mine"), contents("photos")
    command = ["classify", "photos", "--support=examples", *PLAIN, "--unknown_above=0.6", "--sort=photos/sorted", *link]
    table, first = rows(cli(*command).out), contents("photos/sorted")
    assert (len(table), len(first), kept.read_bytes()) == (10, 11, b"mine")
    for row in table:
        folder = f"_unsure/{row['label'].lstrip(chr(39))}" if row["hard"] == "true" else row["label"].lstrip("'")
        folder = "_unreadable" if row["error"] else "_unknown" if row["unknown"] == "true" else folder
        assert Path(row["path"]).read_bytes() in contents(f"photos/sorted/{folder}").values()
    assert all(path.is_symlink() == bool(link) for path in first if path != kept)
    cli(*command)
    assert contents("photos") == before | first


def test_no_class_name_or_link_leads_out_of_the_folder(cli, refused):
    names = ["..", "../up", "/root", "a/b", "a_b", "A_B", "C:\\x", "nul", "_unknown", "é" * 300, "."]
    folders = folder_names(names)
    assert len({name.casefold() for name in folders} - {"_unknown", "nul"}) == len(names)
    assert all(
        Path("in", name).resolve().parent == Path("in").resolve() and len(name.encode()) < 255 for name in folders
    )
    Path("sorted").mkdir()
    Path("sorted/猫").symlink_to("../examples")
    Path("sorted/_unsure").symlink_to("../examples")
    assert "leads out of sorted" in refused("classify", "photos", "--support=examples", *PLAIN, "--sort=sorted")


def test_the_score_is_that_of_the_table(cli):
    names = ["fruit/apple", "fruit/pear", "<b>milk", "stranger"]
    for folder, count, seed in (("few", 3, 0), ("test", 4, 1)):
        images, labels = samples.pictures(count, 12, seed=seed, noise=250)
        samples.folders(Path(folder), images[5:], [names[label] for label in labels[5:]], "{number}.png")
    flags = ["--support=few", "--encoder=identity", "--size=5", "--unknown"]
    table = rows(cli("classify", "test", *flags, "--save=m.pt").out)
    outcome = cli("score", "--model=m.pt", "test", "--output=out")
    score, known = (
        json.loads(Path("out/score.json").read_text()),
        [row for row in table if "stranger" not in row["path"]],
    )
    truth, answers = [Path(row["path"]).parent.name for row in known], [row["label"] for row in known]
    assert 0 < score["accuracy"] == pytest.approx(100 * accuracy_score(truth, answers))
    wilson = binomtest(sum(map(str.__eq__, truth, answers)), len(truth)).proportion_ci(method="wilson")
    assert score["interval"] == pytest.approx([100 * wilson.low, 100 * wilson.high], abs=0.001)
    for key, flag in (("hard", "true"), ("not_hard", "false")):
        hits = [Path(row["path"]).parent.name == row["label"] for row in known if row["hard"] == flag]
        assert (score[key]["photos"], score[key]["accuracy"]) == (len(hits), pytest.approx(100 * np.mean(hits)))
    assert score["balanced_accuracy"] == pytest.approx(100 * balanced_accuracy_score(truth, answers))
    coarse = accuracy_score(*([name == "<b>milk" for name in column] for column in (truth, answers)))
    assert [level["accuracy"] for level in score["levels"]] == pytest.approx([100 * coarse, score["accuracy"]])
    auroc = roc_auc_score([row not in known for row in table], [float(row["novelty"]) for row in table])
    assert score["unknown"]["auroc"] == pytest.approx(100 * auroc)
    assert "12 photos are not in the accuracy" in outcome.err
    page = Path("out/score.html").read_text()
    assert page.count("data:image/jpeg") == len(score["wrong"]) + len(score["rejected"])
    assert len(score["wrong"]) == sum(map(str.__ne__, truth, answers)) > 0
    assert "<b>milk" not in page
    assert "&lt;b&gt;milk" in page

    cut = score["unknown"]["suggested_unknown_above"]
    cli("score", *flags, f"--unknown_above={cut}", "test", "--output=out")
    again = json.loads(Path("out/score.json").read_text())
    assert (again["accuracy"], again["unknown"]["known_rejected"]) == (score["accuracy"], pytest.approx(10, abs=4))


def test_the_calibration_error_of_a_case_worked_by_hand():
    # The bin of 0.9 to 1 is 0.475 too sure with two photos, and that of 0.5 to 0.6 is 0.45 too unsure with one.
    probabilities, hits = np.array([1.0, 0.95, 0.55]), np.array([True, False, True])
    assert calibration_error(probabilities, hits) == pytest.approx(100 * (0.95 + 0.45) / 3)


def test_one_folder_name_under_several_parents_keeps_its_classes_apart(cli):
    samples.photos(Path("pets"), ["cat/black", "cat/white", "dog/black"], 3)
    for folder, seed in (("first", 1), ("later", 2)):
        samples.photos(Path(folder), ["cat/black", "cat/white", "dog/black"], 2, seed)
    shutil.rmtree("first/dog")
    shutil.rmtree("later/cat")
    cli("classify", "--support=pets", "--support=later", *PLAIN, "--save=joined.pt")
    assert torch.load("joined.pt")["classes"] == ["cat/black", "dog/black", "white"]
    assert "Accuracy: 100.0% (95% interval 51.0 to 100.0) on 4" in cli("score", "--model=joined.pt", "first").out
    outcome = cli("classify", "--support=first", "--support=later", *PLAIN, "--save=apart.pt")
    assert "dog/black is taken to be another class than cat/black" in outcome.err
    assert torch.load("apart.pt")["parents"] == [("cat",), ("dog",), ("cat",)]


def test_numbers_as_labels_keep_their_type_order_and_tree_through_adding(cli):
    images, labels = samples.pictures(3, 3)
    classifier = FewShotClassifier(encoder="identity", image_size=8)
    classifier.fit(images, np.array([1, 2, 10])[labels], parents={1: "low", 2: "low"}).save("m.pt")
    samples.photos(Path("more"), ["1", "2", "10"], 1, seed=3)
    cli("classify", "--model=m.pt", "--add=more", "--save=m.pt")
    loaded = FewShotClassifier.load("m.pt").set_params(confidence=0.5)
    assert (loaded.classes_.tolist(), loaded.predict_group("more/2")[0].tolist()) == ([1, 2, 10], ["low/2"])


def test_sorted_folders_serve_as_examples_without_those_set_apart(cli):
    cli("classify", "photos", "--support=examples", *PLAIN, "--unknown_above=0.6", "--sort=sorted")
    assert "have no sure label" in cli("classify", "--support=examples", "--support=sorted", *PLAIN, "--save=m.pt").err
    assert torch.load("m.pt")["classes"] == NAMES


def test_a_subject_at_the_edge_of_a_wide_photo_is_seen(cli):
    for folder, seed in (("wide", 0), ("new", 1)):
        for number, ground in enumerate(samples.pictures(1, 24, 32, seed)[0]):
            pixels, label = ground[:18].copy(), ("empty", "subject")[number % 2]
            pixels[:, :6] |= np.uint8(255 * (label == "subject"))
            samples.write(Path(f"{folder}/{label}/{number}.png"), samples.png(pixels))
    assert "Accuracy: 100.0%" in cli("score", "new", "--support=wide", *PLAIN).out
    assert "Accuracy: 100.0%" not in cli("score", "new", "--support=wide", *PLAIN, "--fit=crop").out
    known, new = (sorted(Path(folder).rglob("*.png")) for folder in ("wide", "new"))
    truth = [path.parent.name for path in known]
    assert FewShotClassifier(encoder="identity", image_size=8).fit(known, truth).score(new, truth) == 1
    cli("run", "folder", "--data.root=wide", "--encoder.name=identity", "--encoder.size=8", *QUICK, "--run_dir=run")
    assert results_of("run")["preprocessing"]["fit"] == "squash"
