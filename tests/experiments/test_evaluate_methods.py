"""``hypmetric evaluate`` as a paper's whole comparison, and a run's arrays."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CLASSIFICATION, EPISODES, ROOT, rows

import hypmetric
from hypmetric import EpisodeSampler, InputError
from hypmetric.baselines.nearest_prototype import EuclideanHead
from hypmetric.experiments.evaluation import retrieval, rivals
from hypmetric.experiments.evaluation.contest import Contest
from hypmetric.experiments.evaluation.lineup import lineup
from hypmetric.experiments.evaluation.quoted import published_file, quoted_rows
from hypmetric.heads.preparation import Preparation
from hypmetric.heads.whole_support import TransductiveHead
from hypmetric.selection import controls
from hypmetric.selection.grids import TRAINING
from hypmetric.selection.table import HEADS, Method
from hypmetric.tasks.features import FeatureProvider

SHAPE = ["--episodes=9", "--queries=5", "--output=out"]
CONTROLS = ["hyperbolic", "cosine", "euclidean", "logistic"]
HEADER = "method,dataset,ways,shots,accuracy\n"


class Declared(EuclideanHead):
    can = TransductiveHead.can


class Centring(Declared):
    """It is the worst of heads unless it is tuned."""

    def __init__(self, sign=-1):
        super().__init__()
        self.sign = sign

    def compare(self, queries, classes):
        return self.sign * super().compare(queries - queries.mean(-2, True), classes - classes.mean(-2, True))


class Blind(Declared):
    def compare(self, queries, classes):
        return super().compare(queries[..., 2:3], classes[..., 2:3])


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    """A short table of quick heads takes the place of the real one."""
    for name in set(HEADS) - {"adaptive", "hyp_protonet", "mlp", "busemann", *CONTROLS}:
        monkeypatch.delitem(HEADS, name)
    added = {
        "hyp_protonet": HEADS["hyp_protonet"]._replace(grid=TRAINING[:1]),
        "blind": Method(Blind, "", "Nobody 2001"),
        "soft_kmeans": Method(Centring, "", "Ren 2018", grid=[{"sign": -1}, {"sign": 1}], title="Soft k-means"),
        "adaptive_transductive": Method(Declared, "", "ours"),
    }
    for name, row in added.items():
        monkeypatch.setitem(HEADS, name, row)


def read(name="table.csv"):
    return rows(Path("out", name).read_text(encoding="utf-8"))


def table(shots=1):
    return {row["head"]: row for row in read() if row["shots"] == str(shots)}


def latex_tables():
    return Path("out/table.tex").read_text(encoding="utf-8").split(r"\begin{table}")[1:]


def features(classes=6, each=12, noise=1.0):
    labels = np.arange(classes * each) // each
    points = np.eye(classes, 8)[labels] + noise * np.random.default_rng(0).normal(size=(len(labels), 8))
    np.savez("set.npz", features=points, labels=labels)
    return points, labels


def fit_and_turn(cli, folder, *flags):
    """Fit a run, and give it a shared projection that matters. Returns the matrix."""
    cli("fit", *EPISODES, "--model.shared_projection=true", f"--run_dir={folder}", *flags)
    stored = torch.load(path := f"{folder}/checkpoints/best.ckpt")
    (shared,) = (value for key, value in stored["state_dict"].items() if key.endswith("head.distance.shared"))
    shared.normal_(0, 0.3)
    torch.save(stored, path)
    return torch.eye(len(shared)) + shared


def test_groups_come_from_the_table_of_heads():
    assert lineup(["transductive", "cosine", "blind"]).names == [
        "blind",
        "soft_kmeans",
        "adaptive_transductive",
        "cosine",
    ]
    assert set(lineup(["inductive"]).names) == {"hyp_protonet", *CONTROLS}
    assert set(lineup(["all"]).names) == set(lineup(["inductive", "transductive"]).names)


def test_all_methods_beside_two_seeds_of_a_run(cli, monkeypatch):
    for seed in (0, 1):
        fit_and_turn(cli, f"runs/{seed}", f"--seed_everything={seed}")
    flags = ["evaluate", "digits", "--model=runs", "--shots=1", "--imbalance=2", *SHAPE]
    cli(*flags)
    before, tuned = table(), []

    def watched(names, settings, fold, own, device, budget=None):
        tuned.append(names)
        even = len(fold.held_out.labels[0].bincount().unique()) == 1
        assert even == (names == ["hyp_protonet"]), "Only the heads with weights are validated on even queries."
        return controls.tune_controls(names, settings, fold, own, device, budget)

    monkeypatch.setattr(rivals, "tune_controls", watched)
    cli(*flags, "--methods=all", "--against=adaptive")
    after, aside = table(), "soft_kmeans in the learned space"
    assert list(before) == ["adaptive", *CONTROLS]
    assert all(after[name]["accuracy"] == row["accuracy"] for name, row in before.items())
    assert tuned == [
        ["blind", "soft_kmeans"],
        ["hyp_protonet"],
        [],
        ["hyp_protonet"],
        *[["adaptive_transductive", "soft_kmeans"]] * 2,
    ]
    assert after["hyp_protonet"]["runs"] == "2"
    transductive = {name: row["runs"] for name, row in after.items() if row["transductive"] == "true"}
    assert transductive == {"adaptive_transductive": "2", aside: "2", "blind": "1", "soft_kmeans": "1"}
    assert (after["adaptive_transductive"]["over"], after[aside]["over"]) == ("soft_kmeans", "")
    assert after["adaptive"]["over"] in ("hyp_protonet", *CONTROLS)
    assert [after["blind"][key] for key in ("source", "tuned_on", "imbalance")] == ["Nobody 2001", "digits", "2.0"]

    episodes = {name: np.array([float(row[name]) for row in read("episodes.csv")]) for name in after}
    for name in set(after) - {"adaptive"}:
        gaps, row = episodes[name] - episodes["adaptive"], after[name]
        assert float(row["difference_ci95"]) >= 1.96 * gaps.std(ddof=1) / 3 - 1e-3  # The seeds' noise comes on top.
        expected = episodes[name].mean(), gaps.mean()
        found = [float(row[key]) for key in ("accuracy", "difference")]
        assert (found, row["kinds_differ"]) == (pytest.approx(expected, abs=1e-3), row["transductive"])

    first, first_gaps, second, second_gaps = parts = latex_tables()
    assert all("Dirichlet(2)" in part for part in parts)
    assert ["Hyp-ProtoNet &" in part for part in parts] == [True, True, False, False]
    assert ["Soft k-means &" in part for part in parts] == [False, False, True, True]
    assert (r"\textbf" in first, r"\textbf" in second) == (True, True)
    assert ("like with like" in first_gaps, "like with like" in second_gaps) == (False, True)
    assert f"{float(after['blind']['difference']):+.2f} " in second_gaps


def test_the_learned_space_is_that_of_the_arrays(cli, monkeypatch):
    matrix = fit_and_turn(cli, "run", "--model.support_metric=false")
    cli("arrays", "run", "--output=arrays.npz")
    arrays, task = dict(np.load("arrays.npz")), hypmetric.EpisodicTask.load_from_checkpoint("run").eval()
    data = hypmetric.EpisodicData("digits", queries=5)
    features = FeatureProvider(data, task.encoder, torch.device("cpu"))
    points, labels = task.head.preparation(features(data.splits.rows["test"])), data.splits.labels("test")
    assert np.allclose(arrays["embeddings"], torch.nn.functional.normalize(points @ matrix.T), atol=1e-5)
    prototypes = torch.stack([task.head.summarize(points[labels == label]) for label in np.unique(labels)])
    assert np.allclose(arrays["distances"], task.head.distance(points, prototypes).detach(), atol=1e-4)
    assert arrays["curvatures"].shape == (len(arrays["names"]), len(arrays["prototype_labels"]))
    assert np.allclose(arrays["curvatures"], 0.5, atol=0.2)

    monkeypatch.setattr(controls, "preparations_to_try", lambda *_: [Preparation()])
    cli("evaluate", "digits", "--model=Ours=run", "--shots=1", "--methods=adaptive_transductive", *SHAPE)
    support, queries, truth = EpisodeSampler(labels, 5, 1, 5, 0, "test").deal(np.arange(9))
    embeddings = arrays["embeddings"]
    right = (embeddings[queries] @ embeddings[support[..., 0]].mT).argmax(-1) == truth
    row = table()["adaptive_transductive (Ours)"]
    assert float(row["accuracy"]) == pytest.approx(100 * right.mean(), abs=1e-3)
    assert (row["title"], int(row["images"])) == ("Ours, transductive", len(np.union1d(support, queries)))

    cli("fit", *EPISODES, "--model.head=adaptive_transductive", "--run_dir=namesake")
    cli("evaluate", "digits", "--model", "run", "namesake", "--shots=1", "--methods=adaptive_transductive", *SHAPE)
    assert table()["adaptive_transductive_tuned"]["accuracy"] == row["accuracy"]
    assert table()["adaptive_transductive"]["runs"] == "1"


def test_the_arrays_of_a_classifier_hold_its_own_prototypes(cli):
    cli("fit", *CLASSIFICATION, "--run_dir=run")
    arrays, head = hypmetric.run_arrays("run"), hypmetric.ClassificationTask.load_from_checkpoint("run").head
    assert np.allclose(arrays["prototypes"], head.prototypes.flatten(0, 1).detach())
    assert (arrays["prototype_labels"][arrays["distances"].argmin(1)] == arrays["labels"]).mean() > 0.8
    features()
    with pytest.raises(InputError, match="features, not 8"):
        hypmetric.run_arrays("run", "set.npz")


def test_without_validation_data_methods_take_their_defaults(cli):
    features(noise=0.2)
    said = cli("evaluate", "set.npz", "--shots=1", "--methods=all", *SHAPE).out
    assert "left out on set.npz: hyp_protonet" in said
    assert set(table()) == {*CONTROLS, "blind", "soft_kmeans", "adaptive_transductive"}
    assert float(table()["soft_kmeans"]["accuracy"]) < 5
    assert "defaults" in table()["soft_kmeans"]["tuned_on"]
    assert table()["adaptive_transductive"]["over"] == "blind"


def test_each_setting_takes_its_own_run_of_a_name(cli, refused):
    for shots in (1, 3):
        fit_and_turn(
            cli, f"shots={shots}", f"--data.shots={shots}", f"--seed_everything={shots}", "--model.threshold=0"
        )
    flags = ["evaluate", "digits", "--shots", 1, 3, 4, *SHAPE]
    cli(*flags, "--model", "A=shots=1", "shots=3")
    apart = [table(shots)[name]["accuracy"] for shots, name in ((1, "A"), (3, "adaptive"), (4, "adaptive"))]
    assert apart[1] != table(3)["A"]["accuracy"]
    said = cli(*flags, "--model", "cosine=shots=1", "cosine=shots=3").out
    assert [table(shots)["cosine"]["accuracy"] for shots in (1, 3, 4)] == apart
    assert set(table()) == {*CONTROLS, "cosine_control"}
    assert said.count("has no run for") == said.count("4-shot, so the one for digits, 5-way 3-shot") == 1
    assert "Choose another name" in refused(*flags, "--model", "adaptive=shots=1", "shots=3")


def test_a_head_of_ones_own_that_looks_at_other_queries_is_marked(cli, monkeypatch):
    shutil.copy(ROOT / "tests/own_parts.py", "looking.py")
    monkeypatch.syspath_prepend(".")
    cli("fit", *EPISODES, "--model.head=looking.Centring", "--run_dir=run")
    cli("evaluate", "digits", "--model=run", "--trust_code", "--shots=1", "--methods=blind", *SHAPE)
    row = table()["looking.Centring"]
    assert (row["transductive"], row["source"], row["over"] in ("blind", "soft_kmeans")) == ("true", "your own", True)


def test_six_images_are_not_called_certain(cli):
    features(classes=2, each=3, noise=0.01)
    said = cli("evaluate", "set.npz", "--ways=2", "--shots=1", *SHAPE, "--queries=2").out
    assert [table()["cosine"][key] for key in ("accuracy", "images", "images_high")] == ["100.0", "6", "100.0"]
    assert "only 6 distinct images" in said
    for text in (said, latex_tables()[0], Path("out/report.html").read_text(encoding="utf-8")):
        assert ("61.0 to 100.0" in text, " 0.00" in text) == (True, False)


def test_retrieval_agrees_with_a_plain_search(cli, monkeypatch):
    points, labels = features(noise=0.5)
    monkeypatch.setattr(retrieval, "BLOCK", 16)
    monkeypatch.setattr(retrieval, "PAIRS", 500)
    cli("evaluate", "set.npz", "--shots", 1, 2, "--retrieval", *SHAPE, "--episodes=72")
    figures = []
    for point, label in zip(points, labels, strict=True):
        right = labels[np.linalg.norm(points - point, axis=1).argsort()[1:]] == label
        precisions = [right[: at + 1].mean() for at in range(11) if right[at]]
        figures.append([*(right[:k].any() for k in (1, 2, 4, 8)), sum(precisions) / 11])
    found = read("retrieval.csv")
    assert [row["head"] for row in found] == ["hyperbolic", "euclidean", "cosine"]
    assert [float(cell) for cell in [*found[1].values()][-5:]] == pytest.approx(100 * np.mean(figures, 0), abs=1e-3)
    assert "MAP@R" in latex_tables()[-1]
    cli("evaluate", "set.npz", "--shots=1", *SHAPE)
    assert not Path("out/retrieval.csv").exists()


def test_retrieval_does_not_depend_on_the_unit_of_the_features(cli):
    found, (points, labels) = [], features(noise=0.5)
    for unit in (1, 32):
        np.savez("set.npz", features=unit * points, labels=labels)
        cli("evaluate", "set.npz", "--shots=1", "--retrieval", *SHAPE)
        found.append(read("retrieval.csv"))
    assert found[0] == found[1]


def test_retrieval_uses_the_trained_distance(cli):
    fit_and_turn(cli, "run")
    cli("evaluate", "digits", "--model=run", "--shots=1", "--retrieval", *SHAPE, "--episodes=400")
    arrays, found = hypmetric.run_arrays("run"), {row["head"]: row for row in read("retrieval.csv")}
    nearest = (arrays["embeddings"] @ arrays["embeddings"].T).argsort(1)[:, -2]  # The generator has hardly moved.
    expected = 100 * (arrays["labels"][nearest] == arrays["labels"]).mean()
    assert float(found["adaptive"]["recall_at_1"]) == pytest.approx(expected, abs=1)
    assert float(found["adaptive"]["map_at_r"]) < float(found["hyperbolic"]["map_at_r"]) - 1


def test_quoted_rows_are_set_apart_and_stay_text(cli):
    features()
    name = r"=1+1 <b>50% \input{/a/b/c}"
    header = "Method;Data set;Ways;Shots;Accuracy (%);Transductive"
    text = f"Their figures\n{header}\n{name};SET.npz;5;1;99,5;\ne\u0301\x1b;x;;;80;TRUE\n"
    Path("theirs.csv").write_text(text, encoding="utf-16")
    cli("evaluate", "set.npz", "--shots=1", "--published", "theirs.csv", "paper_table1", *SHAPE)
    row = table()[f"'{name}"]
    assert (row["dataset"], row["accuracy"], row["quoted"], row["runs"]) == ("set.npz", "99.5", "true", "")
    beside, unmeasured, transductive = latex_tables()
    measured, quoted = beside.split(r"\emph{Quoted}")
    assert (r"\textbf" in measured, r"\textbf" in quoted + unmeasured) == (True, False)
    assert r"=1+1 \textless{}b\textgreater{}50\% \textbackslash{}input\{/a/b/c\}$^\dagger$ & 99.50" in quoted
    assert ("96.56 & 94.75 & 75.61" in unmeasured, r"é$^\dagger$ & 80.00" in transductive) == (True, True)
    assert "=1+1 &lt;b&gt;50%" in Path("out/report.html").read_text(encoding="utf-8")


def test_the_papers_third_table_is_shipped():
    found = quoted_rows([published_file("paper_table3")], [])
    assert (len(found), len({row.head for row in found})) == (50, 14)
    assert [row[4:6] for row in found[-4:]] == [(64.75, 0.2), (81.89, 0.15), (72.59, 0.22), (86.14, 0.16)]


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(Contest, "__init__", lambda *_: pytest.fail("The work has begun."))


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--methods=soft_kmean", "Did you mean 'soft_kmeans'"),
        ("--methods=adaptive", "give --model"),
        ("--methods=busemann", "cannot score episodes"),
        ("--imbalance=0", "--imbalance must be above 0"),
        ("--imbalance=nan", "--imbalance must be above 0"),
        ("--against=cosin", "Did you mean 'cosine'"),
        ("--against=blind", "add the row with --methods"),
        ("--published=paper_table2", "paper_table1, paper_table3"),
        ("--published=out/episodes.csv", "one of the inputs"),
        ("--model=Ours=", "names no run"),
    ],
)
def test_mistakes_are_named_before_any_work(refused, flag, message):
    features()
    Path("out").mkdir()
    Path("out/episodes.csv").touch()
    assert message in refused("evaluate", "set.npz", flag, *SHAPE)


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column 'method'"),
        ("method,dataset\nA,b\n", "no column 'accuracy'"),
        (HEADER + "A,b,5,1,7945\n", "Line 2 of theirs.csv has the accuracy '7945'"),
        (HEADER + "A,b,5,1,nan\n", "from 0 to 100"),
        (HEADER + "A,b,5,1,0.64\n", "in percent"),
        (HEADER + "A,b,5,,64\n", "or leave both empty"),
        (HEADER + ",b,5,1,64\n", "has no method"),
        (HEADER + "A,b,5,1,64,75\n", "more cells than the header"),
        (HEADER + "A,b,5,1,64\nA,b,5,1,65\n", "Line 3 of theirs.csv repeats A"),
        ("method,dataset,accuracy,transductive\nA,b,64,maybe\n", "true or false"),
    ],
)
def test_a_malformed_published_file_is_refused(refused, text, message):
    Path("theirs.csv").write_text(text)
    assert message in refused("evaluate", "digits", "--published=theirs.csv", *SHAPE)
