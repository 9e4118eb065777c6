import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import samples
import torch
from conftest import CLASSIFICATION, EPISODES, ROOT

from hypmetric.images.decoding import load_image
from hypmetric.predictor.predictor import Predictor

NAMES = ["=1+1", "two words", "猫"]
PLAIN = ["--encoder=identity", "--size=8"]


@pytest.fixture(autouse=True)
def photos(isolated):
    samples.photos(Path("examples"), NAMES, 4)
    samples.photos(Path("photos"), NAMES, 2, seed=1)


def rows(text):
    return list(csv.DictReader(text.splitlines()))


def test_every_query_gets_its_row(cli):
    samples.write(Path("photos/broken.JPG"), b"\xff\xd8 and no more")
    samples.write(Path("examples/猫/empty.png"), b"")
    outcome = cli("classify", "--support=examples", *PLAIN, "photos", "--top_k=2")
    table = {row["path"]: row for row in rows(outcome.out)}
    broken = table.pop("photos/broken.JPG")
    assert list(broken)[:8] == [
        "path",
        "label",
        "probability",
        "label_2",
        "probability_2",
        "hard",
        "error",
        "full_path",
    ]
    assert (broken["label"], broken["hard"], "broken.JPG" in broken["error"]) == ("", "true", True)
    assert [row["label"] for row in table.values()] == ["'=1+1"] * 2 + ["two words"] * 2 + ["猫"] * 2
    assert all(float(row["probability"]) > 0.5 > float(row["probability_2"]) for row in table.values())
    for words in (
        "empty.png",
        "1 of 13 support images",
        "1 of 7 queries",
        "Head: the fixed",
        "Agreement among your examples: 100",
    ):
        assert words in outcome.err


def test_an_ambiguous_photo_is_flagged(cli):
    one, other = (np.asarray(load_image(Path(f"examples/{name}/1.png"))) for name in NAMES[:2])
    samples.write(Path("pair/a/1.png"), samples.png(one))
    samples.write(Path("pair/b/1.png"), samples.png(other))
    samples.write(Path("between.png"), samples.png(one // 2 + other // 2))
    outcome = cli("classify", "--support=pair", *PLAIN, "pair/a/1.png", "between.png")
    assert [row["hard"] for row in rows(outcome.out)] == ["false", "true"]
    assert "uncalibrated" in outcome.err


def test_mistakes(refused):
    assert "There is no nowhere" in refused("classify", "--support=examples", *PLAIN, "nowhere")
    assert "--support DIR" in refused("classify", "photos")
    assert "belong to no class" in refused("classify", "--support=examples/猫", *PLAIN, "photos")
    assert "would be lost" in refused("classify", "--support=examples", "photos/猫/1.png", "--output=photos/猫/1.png")
    samples.write(Path("examples/lost/1.png"), b"")
    assert "No image of lost" in refused("classify", "--support=examples", *PLAIN, "photos")


def check_export(folder, predictor):
    about = json.loads((folder / "model.json").read_text())
    session, program = (
        onnxruntime.InferenceSession(folder / "model.onnx"),
        torch.export.load(folder / "model.pt2").module(),
    )
    graph = onnx.shape_inference.infer_shapes(onnx.load(session._model_path)).graph  # Several runtimes lack float64.
    kinds = {value.type.tensor_type.elem_type for value in graph.value_info} | {t.data_type for t in graph.initializer}
    assert onnx.TensorProto.FLOAT in kinds
    assert onnx.TensorProto.DOUBLE not in kinds
    assert json.loads(session.get_modelmeta().custom_metadata_map["hypmetric"]) == about
    assert about["classes"] == predictor.classes
    for count in (1, 33):
        images = predictor.encoder.probe(count)
        features = predictor.encoder(images)
        expected = predictor.answers(features, 1)._asdict() | {"probabilities": predictor(features)[0]}
        expected["hard"] = expected["needs_review"]
        if predictor.policy.unknown:
            expected["novelty"] = predictor.novelties(features)
            expected["unknown"] = expected["novelty"] > predictor.unknown_above()
        for outputs in (session.run(None, {"images": images.numpy()}), program(images)):
            named = dict(zip(about["outputs"], map(np.asarray, outputs), strict=True))
            for name, values in named.items():
                np.testing.assert_allclose(values, expected[name], atol=1e-3)
    return named


@pytest.mark.slow
def test_a_classification_run_exports_with_its_own_classes(cli):
    flags = ["--model.threshold=0.97", "--model.shortlist=4", "--encoder.mirror=true", "--analysis=true"]
    cli("run", *CLASSIFICATION, *flags, "--run_dir=run")
    cli("export", "run")
    assert list(check_export(Path("run/export"), Predictor.load(Path("run")))) == ["probabilities", "hard"]


def test_an_episodic_run_labels_classes_it_has_never_seen(cli, refused):
    cli("fit", *EPISODES, "--run_dir=run")
    assert "--support DIR" in refused("export", "run")
    shutil.rmtree("cache")
    outcome = cli("classify", "--support=examples", "--model=run", "photos")
    assert "Head: the adaptive head of the run digits" in outcome.err
    assert all(Path(row["path"]).parent.name == row["label"].lstrip("'") for row in rows(outcome.out))


@pytest.mark.slow
def test_the_guide(cli, tiny_networks):
    """Runs the guide's commands and code as they are written. Tiny networks stand in for the downloads."""
    Path("examples/pets").mkdir()
    Path("examples/猫").rename("examples/pets/猫")
    samples.photos(Path("more"), [*NAMES, "new"], 2, seed=2)
    samples.photos(Path("checked"), NAMES, 2, seed=3)
    Path("corrections.csv").write_text(
        "path,label\nphotos/猫/2.png,猫\n", encoding="utf-8"
    )  # The page's own test saves one.
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs/your-photos.md").read_text(), re.DOTALL)
    shutil.copy("photos/猫/1.png", "photos/new.jpg")
    variables = {}
    for language, code in blocks:
        if language == "python":
            exec(code, variables)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("hypmetric") and line != "hypmetric label photos":  # That serves until it is stopped.
                cli(*shlex.split(line, comments=True)[1:])
            if "corrections.csv" in line and "--review" in line:  # A second round, with one more correction.
                before = Path("review.html").read_text()
                corrections = [(f"photos/{name}/2.png", name) for name in ("猫", "two words")]
                samples.table(Path("corrections.csv"), ["path", "label"], corrections)
                cli(*shlex.split(line)[1:])
                assert Path("review.html").read_text() != before
    (row,) = rows(cli("classify", "--model=classifier.pt", "photos/new.jpg").out)
    assert (variables["label"], variables["probabilities"].max()) == (
        row["label"],
        pytest.approx(float(row["probability"]), abs=0.01),
    )
    assert all(Path(name).exists() for name in ("labels.csv", "review.html", "sorted", "score/score.html"))
    assert len(check_export(Path("exported"), Predictor.load(Path("classifier.pt")))) == 6


@pytest.mark.slow
def test_the_novelty_of_a_runs_head_is_exported(cli):
    cli("fit", *EPISODES, "--model.controls=[cosine]", "--model.lr=0.01", "--run_dir=run")
    cli("classify", "--support=examples", "--model=run", "--unknown", "--save=model.pt")
    cli("export", "model.pt")
    assert "novelty" in check_export(Path("export"), Predictor.load(Path("model.pt")))


@pytest.mark.slow
def test_unknowns_and_groups_are_exported_on_request(cli):
    Path("examples/pets").mkdir()
    Path("examples/猫").rename("examples/pets/猫")
    flags = ["--support=examples", "--unlabelled=photos", *PLAIN, "--unknown_above=0.95", "--confidence=0.35"]
    cli("classify", *flags, "--save=model.pt")
    cli("export", "model.pt")
    outputs = check_export(Path("export"), Predictor.load(Path("model.pt")))
    assert list(outputs) == ["probabilities", "hard", "unknown", "novelty", "group", "group_probability"]
    assert set(outputs["unknown"]) == {True, False}
    assert "pets/猫" in np.array(json.loads(Path("export/model.json").read_text())["groups"])[outputs["group"]]
