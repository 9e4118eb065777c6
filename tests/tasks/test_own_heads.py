"""What an own head gets: a space that is drawn, the training classes and their tree, a grid, and one width for all."""

import importlib
import json
import shutil
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import samples
import torch
from conftest import FEW, PIXELS, QUICK, ROOT, results_of, table_of
from geoopt.manifolds.stereographic import math as oracle
from plain_trainers import fitted, scored
from torch.testing import assert_close

import hypmetric
from hypmetric import ClassificationData, ClassificationTask, EpisodicData, EpisodicTask, InputError
from hypmetric.runtime.own_code import OwnCode
from hypmetric.selection.making import method_of
from hypmetric.selection.table import HEADS

TREE = ["folder", "--data.root=tree.npz", *QUICK, "--model.controls=[cosine]"]
IN_EPISODES = [*TREE, "--task=episodic", "--data.ways=3", "--data.queries=5", *FEW]
UNTOUCHED = {"power": 1, "normalize": False, "centre": False, "whiten": 0, "dropout": 0, "controls": ["cosine"]}
SHAPE = {"ways": 3, "queries": 4, "train_episodes": 6, "val_episodes": 4, "test_episodes": 4}
BOTH = pytest.mark.parametrize("flags", [TREE, IN_EPISODES], ids=["classification", "episodes"])


@pytest.fixture(autouse=True)
def spaces(isolated, monkeypatch):
    shutil.copy(ROOT / "tests/own_spaces.py", "spaces.py")
    samples.tree_features(Path("tree.npz"))
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    yield importlib.import_module("spaces")
    sys.modules.pop("spaces", None)


def analysis_of(folder):
    return json.loads(Path(folder, "analysis.json").read_text())


def severity_in(predictions):
    wrong = [row for row in table_of(predictions) if row["label"] != row["true_label"]]
    return fmean(samples.steps_apart(row["label"], row["true_label"]) for row in wrong)


# The space


def test_each_image_is_embedded_once_however_many_episodes_it_is_in(spaces):
    head, points, rows = spaces.Plane(6), torch.randn(20, 6), []
    head.embed.register_forward_hook(lambda _, inputs, output: rows.append(len(inputs[0])))
    support, queries = torch.randint(20, (50, 3, 2)), torch.randint(20, (50, 7))
    scores = head.episodes(points, support, queries)
    assert rows == [20]
    embedded = head.embed(points)
    assert_close(scores.logits, -torch.cdist(embedded[queries], embedded[support].mean(-2)))
    assert_close(scores.embeddings, embedded[queries])


@BOTH
def test_a_head_that_calls_embed_itself_gets_the_same_results(cli, flags):
    square = "--model.head.init_args.width=12"  # Embedding twice would raise no error.
    cli("run", *flags, "--model.head=spaces.Plane", square, "--run_dir=hook")
    assert "left to it" in cli("run", *flags, "--model.head=spaces.ByHand", square, "--run_dir=hand").err
    hook, hand = (torch.load(f"{name}/checkpoints/last.ckpt")["state_dict"] for name in ("hook", "hand"))
    assert_close(hook["model.head.embed.weight"], hand["model.head.embed.weight"], atol=1e-4, rtol=0)
    assert results_of("hook")["heads"]["spaces.Plane"] == results_of("hand")["heads"]["spaces.ByHand"]


def test_embed_is_applied_once_whoever_calls_it(spaces):
    support, queries = torch.randn(3, 2, 6), torch.randn(4, 6)
    for kind in (spaces.Wrapping, spaces.Reading):
        head = kind(6, width=6)
        expected = -torch.cdist(head.embed(queries), head.embed(support).mean(-2))
        assert_close(head(support, queries), expected)
        assert head.has_own_space == (kind is spaces.Reading)


def test_a_stored_head_of_an_earlier_format_is_never_embedded_for(cli, spaces):
    cli("fit", *TREE, "--model.head=spaces.Plane", "--model.head.init_args.width=12", "--run_dir=run")
    torch.save(torch.load("run/checkpoints/best.ckpt") | {"format": 3}, "old.ckpt")
    points = torch.randn(5, 12)
    old, new = (ClassificationTask.load_from_checkpoint(path, head=spaces.Plane).head for path in ("old.ckpt", "run"))
    assert torch.equal(old.to_own_space(points), points)
    assert_close(new.to_own_space(points), new.embed(points))


def test_a_head_may_call_its_own_parts_what_it_likes(cli):
    cli("run", *TREE, "--model.head=spaces.Naming", "--analysis=true", "--run_dir=run")
    arrays = hypmetric.run_arrays("run", trust_code=True)
    assert arrays["curvature"] != 1  # It is learned.
    assert results_of("run")["heads"]["spaces.Naming"]["accuracy"] > 50


def test_a_negative_curvature_and_a_head_built_for_another_width_are_refused(spaces, refused):
    with pytest.raises(InputError, match="0 or more"):
        hypmetric.Space(-1)
    with pytest.raises(InputError, match="Build it for that width"):
        fitted(ClassificationTask(head=spaces.Plane(12), embedding_dim=2), ClassificationData("tree.npz"))
    narrow = ["--model.head=hyperbolic", "--model.embedding_dim=2"]
    assert "no effect" in refused("run", *TREE, *narrow, "--model.base_curvature=2")


@BOTH
def test_a_hyperbolic_head_of_two_dimensions_is_drawn_as_it_is_and_feeds_the_callbacks(cli, flags):
    cli("run", *flags, "--model.head=spaces.Disk", "--analysis=true", "--run_dir=run")
    arrays, analysis = hypmetric.run_arrays("run", trust_code=True), analysis_of("run")
    embeddings, drawn = torch.from_numpy(arrays["embeddings"]), torch.tensor(analysis["whole_space"]["points"])
    assert torch.cdist(drawn.double(), embeddings.double() * 0.7**0.5).amin(1).max() < 1e-3
    expected = oracle.dist(embeddings[:, None], torch.from_numpy(arrays["prototypes"]), k=torch.tensor(-0.7))
    assert_close(torch.from_numpy(arrays["distances"]), expected, atol=2e-3, rtol=1e-3)
    assert (arrays["curvature"], arrays["tangent"], analysis["tsne"]["embedded"]) == (0.7, False, True)
    assert fmean(analysis["delta"]["embedded"]) != fmean(analysis["delta"]["prepared"])
    assert "drawn as it is" in Path("run/report.html").read_text()
    assert {"disk.pdf", "curvature.pdf"} <= {path.name for path in Path("run/report_files").iterdir()}

    logged = [row["test/hard_ratio"] for row in table_of("run/metrics.csv") if row["test/hard_ratio"]]
    assert float(logged[-1]) == pytest.approx(results_of("run")["hard_ratio"])
    if flags is TREE:
        assert float(logged[-1]) == pytest.approx(float((embeddings[:, 0] > 0).float().mean()))
    counted = {name for row in table_of("run/curvature.csv") for name, count in row.items() if count not in ("", "0")}
    assert {name for name in counted if name.startswith("train")} in (
        {"train/curvature_bin_13"},
        {"train/curvature_bin_14"},
    )


@BOTH
@pytest.mark.parametrize(("name", "method"), [("Disk", "HoroPCA"), ("Plane", "PCA")])
def test_a_wider_space_is_flattened(cli, flags, name, method):
    head = [f"--model.head=spaces.{name}", "--model.head.init_args.width=5"]
    cli("run", *flags, *head, "--analysis=true", "--run_dir=run")
    assert f"flattened by {method}." in Path("run/report.html").read_text()
    assert hypmetric.run_arrays("run", trust_code=True)["embeddings"].shape[1] == 5


def test_points_outside_the_declared_ball_are_not_drawn(cli):
    assert (
        "tangent=True" in cli("run", *TREE, "--model.head=spaces.Misdeclared", "--analysis=true", "--run_dir=run").out
    )
    assert not Path("run/report_files/disk.pdf").exists()


def test_retrieval_searches_the_heads_own_space(cli):
    cli("fit", *IN_EPISODES, "--model.head=spaces.Plane", "--run_dir=run")
    shape = ["--ways=3", "--shots=1", "--queries=3", "--episodes=300"]
    cli("evaluate", "tree.npz", "--model=run", "--trust_code", *shape, "--retrieval", "--output=out")
    arrays = hypmetric.run_arrays("run", trust_code=True)
    points = torch.from_numpy(arrays["embeddings"])
    nearest = torch.cdist(points, points).fill_diagonal_(torch.inf).argmin(1)
    (row,) = [row for row in table_of("out/retrieval.csv") if row["head"] == "spaces.Plane"]
    assert float(row["recall_at_1"]) == pytest.approx(
        100 * (arrays["labels"][nearest] == arrays["labels"]).mean(), abs=1e-3
    )


# The training classes


@pytest.mark.parametrize("role", ["classification", "episodes", "control"])
def test_a_loss_sees_the_true_training_class_of_every_query(role):
    calls = []

    class Watching(hypmetric.Head):
        def __init__(self, classes, tree_distances):
            super().__init__()
            self.count, self.heights, self.scale = classes, tree_distances, torch.nn.Parameter(torch.ones(()))

        def summarize(self, support):
            return support.mean(-2)

        def compare(self, queries, classes):
            return -self.scale * torch.cdist(queries, classes)

        def loss(self, scores, labels, label_smoothing=0.0):
            calls.append((self, scores.embeddings[..., 0].flatten(), scores.class_ids.gather(-1, labels).flatten()))
            return super().loss(scores, labels, label_smoothing)

    if role == "classification":
        task, data = ClassificationTask(head=Watching, **UNTOUCHED), ClassificationData("tree.npz")
    else:  # Three of the ten classes validate and three test, so the training classes are numbered anew.
        control = {"class_path": Watching, "grid": {"dropout": [0], "lr": [0.01]}}
        settings = {"head": Watching} if role == "episodes" else {"head": "cosine", "controls": [control]}
        settings = UNTOUCHED | settings | ({"dropout": 0.3} if role == "control" else {})
        task, data = EpisodicTask(**settings), EpisodicData("tree.npz", **SHAPE)
    fitted(task, data)
    names = data.splits.classes("train")
    assert len(names) == (10 if role == "classification" else 4)
    assert calls
    gain = (task.head if role != "control" else list(task.built.controls.values())[1]).preparation.gain
    for head, first_values, class_ids in calls:
        assert [sorted(samples.TREE)[round(float(value))] for value in first_values / gain] == [
            names[n] for n in class_ids
        ]
        assert head.count == len(names)
        assert head.heights.tolist() == [[samples.steps_apart(one, other) for other in names] for one in names]


def test_a_head_that_asks_for_a_tree_is_refused_where_there_is_none(refused):
    for role in (["--model.head=spaces.Asking"], ["--task=episodic", "--model.controls=[spaces.Asking]"]):
        assert "--data.parents_column" in refused("run", *PIXELS, *role)
    assert not list(Path("cache").glob("features/*"))


def test_the_tree_comes_back_from_every_file(cli, spaces):
    cli("run", *TREE, "--model.head=spaces.Asking", "--run_dir=run")
    names = sorted(samples.TREE)
    expected = [[samples.steps_apart(one, other) for other in names] for one in names]
    assert ClassificationTask.load_from_checkpoint("run", head=spaces.Asking).head.heights.tolist() == expected
    x, y = np.random.default_rng(0).normal(size=(8, 12)), ["a", "b"] * 4
    classifier = hypmetric.FewShotClassifier(model="run", trust_code=True).fit(x, y)
    classifier.save("new.pt")
    assert_close(
        hypmetric.FewShotClassifier.load("new.pt", trust_code=True).predict_proba(x), classifier.predict_proba(x)
    )


def test_weights_for_each_training_class_never_answer_for_other_classes(cli, spaces):
    cli("run", *TREE, "--model.head=spaces.Remembering", "--run_dir=run")
    x = np.random.default_rng(0).normal(size=(20, 12))
    with pytest.raises(InputError, match="has learned its classes"):
        hypmetric.FewShotClassifier(model="run", trust_code=True).fit(x, list(range(10)) * 2)
    task = EpisodicTask(head=spaces.Asking, **UNTOUCHED)
    fitted(task, EpisodicData("tree.npz", **SHAPE))
    shuffled = dict(np.load("tree.npz"))
    np.savez(
        "other.npz", **shuffled | {"labels": np.char.add(shuffled["labels"], "s"), "features": -shuffled["features"]}
    )
    with pytest.raises(InputError, match="other training classes"):
        fitted(task, EpisodicData("other.npz", **SHAPE))
    assert scored(task, EpisodicData("other.npz", **SHAPE))["test/accuracy"] > 0


# Severity


@BOTH
def test_severity_is_that_of_the_predictions(cli, flags):
    out = cli("run", *flags, "--model.head=spaces.Plane", "--run_dir=run").out
    cli("predict", "--ckpt_path=run", "--trust_code=true")
    heads, expected = results_of("run")["heads"], severity_in("run/predictions.csv")
    assert heads["spaces.Plane"]["severity"] == pytest.approx(expected)
    assert all("severity" in head for head in heads.values())
    assert f"{expected:.2f}" in out
    assert table_of("run/report_files/heads.csv")[0]["severity"] == f"{expected:.2f}"
    if flags is IN_EPISODES:
        shape = ["--ways=3", "--shots=1", "--queries=5", "--episodes=9"]
        cli("evaluate", "tree.npz", "--model=run", "--trust_code", *shape, "--output=out")
        row = table_of("out/table.csv")[0]
        levels = [level["heads"]["spaces.Plane"]["accuracy"] for level in results_of("run")["levels"][:-1]]
        assert [float(row[name]) for name in ("severity", "level_0", "level_1")] == pytest.approx(
            [expected, *levels], abs=1e-3
        )
        assert "in the class tree" in Path("out/report.html").read_text()


def test_a_sweep_has_each_trials_severity_and_data_with_no_tree_has_none(cli):
    grid = "method: grid\nmetric: {name: validate/accuracy, goal: maximize}\nprogram: hypmetric\n"
    command = json.dumps(["hypmetric", "run", *TREE, "${args}"])
    Path("two.yaml").write_text(
        f"{grid}command: {command}\nparameters: {{model.head: {{values: [spaces.Plane, spaces.Disk]}}}}"
    )
    assert "severity" in cli("sweep", "two.yaml", "--run_dir=sweep").out
    for row in table_of("sweep/summary.csv"):
        assert float(row["severity"]) == results_of(f"sweep/{row['folder']}")["heads"][row["model.head"]]["severity"]
    assert "severity" not in cli("run", *PIXELS, "--model.controls=[cosine]", "--run_dir=flat").out


# As a control or a method


PARTIAL = "{class_path: spaces.Partial, init_args: {start: 1}, grid: {count: [1, 11, 2]}}"


@BOTH
def test_an_own_control_is_tuned_over_its_grid_and_stored(cli, flags):
    cli("run", *flags, f"--model.controls=[{PARTIAL}, spaces.Partial]", "--run_dir=run")
    results = results_of("run")
    assert results["controls"]["spaces.Partial(start=1)"]["options"] == {"start": 1, "count": 11}
    assert results["controls"]["spaces.Partial"]["options"] == {}
    cli("run", "run/config.yaml", "--run_dir=again")
    assert [results_of("again")[key] for key in ("heads", "controls")] == [results["heads"], results["controls"]]
    cli("test", "--ckpt_path=run", "--trust_code=true", "--run_dir=tested")
    assert results_of("tested")["heads"] == results["heads"]


def test_an_own_method_is_tuned_and_trained_as_the_same_control_is(cli):
    trained = "{class_path: spaces.Plane, grid: {width: [1, 8]}}"
    cli("run", *IN_EPISODES, f"--model.controls=[{PARTIAL}, {trained}]", "--run_dir=controls")
    options = results_of("controls")["controls"]["spaces.Plane"]["options"]
    assert (options["width"], set(options)) == (8, {"width", "model.lr", "model.dropout"})
    cli("fit", *IN_EPISODES, "--run_dir=run")
    shape = ["--ways=3", "--shots=1", "--queries=5", "--episodes=9", "--against=spaces.Plane"]
    cli("evaluate", "tree.npz", "--model=run", *shape, "--methods", PARTIAL, trained, "--output=out")
    rows = {row["head"]: float(row["accuracy"]) for row in table_of("out/table.csv")}
    for name in ("spaces.Partial(start=1)", "spaces.Plane"):
        assert rows[name] == pytest.approx(results_of("controls")["heads"][name]["accuracy"], abs=1e-3)


def test_own_methods_with_nothing_to_tune_on(cli):
    shape = ["--ways=3", "--shots=1", "--queries=5", "--episodes=9"]
    out = cli("evaluate", "tree.npz", *shape, "--methods", PARTIAL, "spaces.Plane", "spaces.Asking", "--output=out").out
    assert "left out on tree.npz: spaces.Plane, spaces.Asking" in out
    assert "spaces.Partial(start=1)" in {row["head"] for row in table_of("out/table.csv")}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{class_path: spaces.Partial, grid: {count: 3}}", "a list of values for count"),
        ("{class_path: spaces.Partial, grid: {count: []}}", "a list of values for count"),
        ("{class_path: spaces.Partial, grids: {count: [3]}}", "Give a control as"),
        ("{class_path: spaces.Partial, grid: {cuont: [3]}}", "cuont"),
        ("{class_path: spaces.Partial, init_args: {count: 1}, grid: {count: [3]}}", "both init_args and grid"),
        ("{class_path: r2d2, grid: {penalty: [3]}}", "a grid of its own"),
        ("spaces.Absent", "Cannot import spaces.Absent"),
        ("protonet", "hyp_protonet for the hyperbolic ProtoNet (Khrulkov et al.), or prototypical"),
    ],
)
def test_a_wrong_entry_is_refused(refused, entry, words):
    assert words in refused("run", *IN_EPISODES, f"--model.controls=[{entry}]")
    assert words in refused("evaluate", "tree.npz", "--ways=3", "--methods", entry, "--output=out")


def test_a_checkpoint_imports_no_class_that_a_control_names_among_its_options(cli, refused):
    cli("fit", *TREE, "--run_dir=run")
    checkpoint = torch.load("run/checkpoints/best.ckpt")
    Path("planted.py").write_text("open('imported', 'w')\nclass Thing: ...")
    entry = {"class_path": "planted.Thing", "init_args": {"inner": {"class_path": "planted.Thing"}}}
    for controls in ([entry], [{"class_path": "planted.Thing"}]):
        checkpoint["task"]["provenance"]["config"]["model"]["controls"] = controls
        torch.save(checkpoint, "changed.ckpt")
        refused("test", "--ckpt_path=changed.ckpt")
    assert not Path("imported").exists()


# One width for all


@pytest.mark.parametrize("name", [name for name, row in HEADS.items() if not row.needs_encoder] + ["spaces.Partial"])
def test_every_head_trains_behind_the_embedding_map(cli, name):
    classifies = name not in HEADS or HEADS[name].head.can.classification
    flags = [*(TREE if classifies else IN_EPISODES), f"--model.head={name}", "--model.embedding_dim=3"]
    cli("run", *flags, "--run_dir=run")
    assert hypmetric.run_arrays("run", trust_code=True)["embeddings"].shape[1] == {"busemann": 10, "ranpac": 4000}.get(
        name, 3
    )
    last = torch.load("run/checkpoints/last.ckpt")["state_dict"]["model.head.embedding_dim_map.weight"]
    assert last.shape == (3, 12)
    assert last.isfinite().all()
    assert not torch.allclose(last @ last.T, torch.eye(3), atol=1e-5)  # It starts with orthonormal rows.
    cli("test", "--ckpt_path=run", "--trust_code=true", "--run_dir=again")
    assert results_of("again")["heads"] == results_of("run")["heads"]


def test_the_map_starts_in_the_plane_of_the_class_means_and_training_improves_on_it(cli):
    task = ClassificationTask("identity", size=8, head="euclidean", embedding_dim=2, controls=["cosine"], lr=0.01)
    untrained = scored(task, ClassificationData("digits"))["test/accuracy"]
    fitted(task, ClassificationData("digits", batch_size=64), max_epochs=8)
    assert 50 < untrained < scored(task, ClassificationData("digits"))["test/accuracy"] - 3


def test_trained_rivals_get_the_runs_width_and_the_others_are_said_to_keep_theirs(cli, refused):
    out = cli("run", *IN_EPISODES, "--model.embedding_dim=2", "--model.controls=[feat,cosine]", "--run_dir=run").out
    assert "keep all 12 features: hyperbolic, cosine" in out
    assert EpisodicTask.load_from_checkpoint("run").built.controls["feat"].layer.shape == (2, 2)
    cli("fit", *IN_EPISODES, "--model.embedding_dim=2", "--run_dir=narrow")
    shape = ["--ways=3", "--shots=1", "--queries=5", "--episodes=9"]
    cli("evaluate", "tree.npz", "--model=narrow", *shape, "--methods", "feat", "adaptive_transductive", "--output=out")
    (feat,) = [float(row["accuracy"]) for row in table_of("out/table.csv") if row["head"] == "feat"]
    assert feat == pytest.approx(results_of("run")["heads"]["feat"]["accuracy"], abs=1e-3)
    assert "above the number of features, 12" in refused("run", *TREE, "--model.embedding_dim=13")
    assert "above 0" in refused("run", *TREE, "--model.embedding_dim=0")


def test_a_grid_that_names_a_rate_is_all_that_is_tried(spaces, refused):
    def tried(grid):
        entry = {"class_path": "spaces.Plane", "grid": grid}
        own = {"spaces.Plane": OwnCode.of("spaces.Plane")}
        return method_of("spaces.Plane", {"controls": [entry]}, 12, own, None).grid

    assert tried({"lr": [0.001]}) == [{"model.lr": 0.001, "model.dropout": 0.3}]
    assert len(tried({"width": [2, 3]})) == 8
    idle = "--model.controls=[{class_path: spaces.Partial, grid: {lr: [1]}}]"
    assert "no weights to train" in refused("run", *IN_EPISODES, idle)
