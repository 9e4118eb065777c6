"""Programs that follow the documentation of a release (f5cddfe, e22572b) keep working. Nothing here is removed."""

import csv
import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import samples
import yaml
from conftest import CLASSIFICATION, EPISODES, FIXTURES, results_of

import hypmetric
from hypmetric import callbacks

RELEASES = [json.loads((FIXTURES / f"format_{number}/interface.json").read_text()) for number in (2, 3)]


@pytest.fixture
def printed(cli, capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli(*arguments)
        assert not stop.value.code
        return capsys.readouterr().out

    return call


def header(path):
    return " ".join(next(csv.reader(Path(path).read_text(encoding="utf-8-sig").splitlines())))


def released(kind):
    return {name for release in RELEASES for name in release.get(kind, "").split()}


@pytest.mark.parametrize("command", [command for command, flags in RELEASES[-1]["flags"].items() if flags])
def test_flags(printed, command):
    flags = {flag for release in RELEASES for flag in release["flags"].get(command, "").split()}
    assert flags <= set(re.findall(r"--[\w-]+", printed(command, "--help")))


def test_config_keys_and_shipped_names(cli, printed, refused):
    config = yaml.safe_load(printed("run", "cifar_fs_1shot", "--print_config"))
    keys = {*config, *(f"{name}.{key}" for name, part in config.items() if isinstance(part, dict) for key in part)}
    assert released("config") <= keys
    assert released("experiments") | released("sweeps") <= set(cli("list").out.split())
    renamed = {"protonet": "hyp_protonet"}  # The changelog has the upgrade step.
    assert {renamed.get(name, name) for name in released("heads")} <= set(cli("list", "--heads").out.split())
    assert released("variants") <= set(re.findall(r"\w+", refused("run", "digits", "--variant=?")))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("EpisodeSampler", "labels ways shots queries seed split episodes"),
        ("AdaptiveDistance", "dim rank hidden base_curvature curvature curvature_range projection shared_projection"),
        ("AdaptiveDistance", "residual symmetric both_points geometry swap"),
        ("FewShotClassifier", "encoder image_size trust_code model train_generator random_state device verbose"),
        ("FewShotClassifier", "unknown_share unknown_above confidence"),
        ("FewShotClassifier.fit", "X y unlabelled parents"),
        *((f"FewShotClassifier.{name}", "X") for name in ("predict", "predict_proba", "score", "predict_unknown")),
        *((f"FewShotClassifier.{name}", "X") for name in ("novelty", "predict_group")),
        *((f"{kind}Task", "encoder seed optimizer lr_scheduler") for kind in ("Episodic", "Classification")),
        *((f"{kind}Data", "seed image_size") for kind in ("Episodic", "Classification")),
        ("Head.summarize", "support"),
        ("Head.compare", "queries classes"),
        ("Head.loss", "scores labels label_smoothing"),
        ("Head.parameter_groups", ""),
        *((f"geometry.{name}", "x c") for name in ("logmap0", "project", "tangent_midpoint")),
        *((f"geometry.{name}", "x y c") for name in ("logmap", "mobius_add", "distance", "tangent_distance")),
        ("geometry.pairwise_tangent_distance", "x y c"),
        ("geometry.expmap0", "v c"),
        ("geometry.expmap", "x v c"),
        ("geometry.mobius_matvec", "matrix x c"),
        ("geometry.einstein_midpoint", "points c"),
        ("geometry.delta_hyperbolicity", "distances"),
        ("geometry.relative_delta", "points sample repeats seed"),
        ("geometry.horopca", "points c steps"),
        ("EpisodeSampler", "names imbalance"),
        ("FewShotClassifier", "image_fit classes"),
        ("FewShotClassifier.fit", "groups"),
        ("run_arrays", "run data device trust_code"),
        ("LabellingSession", "photos project encoder image_size"),
        *((f"LabellingSession.{name}", "") for name in ("suggest", "label", "mark_no_class", "add_class", "undo")),
        *((f"LabellingSession.{name}", "") for name in ("rename_class", "merge_classes", "delete_class", "audit")),
        *((f"LabellingSession.{name}", "") for name in ("accuracy", "to_check", "table", "export")),
    ],
)
def test_python_names(name, arguments):
    found = hypmetric
    for part in name.split("."):
        found = getattr(found, part)
    assert set(arguments.split()) <= set(inspect.signature(found).parameters)


def test_callbacks_and_the_error():
    assert list(inspect.signature(callbacks.CurvatureHistogram).parameters)[:3] == ["low", "high", "bins"]
    assert not inspect.signature(callbacks.HardPairRatio).parameters
    assert hypmetric.Head.can._fields[:4] == ("episodes", "new_classes", "export", "classification")
    assert issubclass(hypmetric.InputError, ValueError)


def test_what_runs_and_evaluations_write(cli):
    cli("run", *CLASSIFICATION, "--run_dir=run")
    files = "config.yaml metrics.csv checkpoints/best.ckpt checkpoints/last.ckpt analysis.json report.html report_files"
    assert [name for name in files.split() if not Path("run", name).exists()] == []
    keys = "format episodes images head heads gain gains hard_ratio threshold hard_share mining validation controls"
    keys += " preparation source leakage notes seed data encoder preprocessing hardware versions cost timings"
    keys += " transductive untrained finished code"
    assert set(keys.split()) <= set(results_of("run"))
    assert set(results_of("run")["gain"]) >= {"points", "ci95", "over"}
    cli("fit", *EPISODES, "--run_dir=runs/mine/0")
    cli("evaluate", "digits", "--model", "runs/mine", "--shots", "1", "--episodes=4", "--output", "table")
    columns = "dataset ways shots head accuracy ci95 runs spread gain gain_ci95 over encoder tuned_on episodes queries"
    columns += " untrained transductive source title imbalance images query_images images_low images_high against"
    assert header("table/table.csv").startswith(f"{columns} difference difference_ci95 kinds_differ quoted")
    assert header("table/episodes.csv").startswith("dataset ways shots episode adaptive")
    assert {"table.tex", "report.html"} <= {path.name for path in Path("table").iterdir()}
    arrays = "names labels embeddings prototypes prototype_labels distances curvatures fixed_distances"
    assert set(arrays.split()) <= set(hypmetric.run_arrays("runs/mine/0"))
    cli("sweep", "threshold", "--count=1", "--config", *EPISODES, "--run_dir=sweep")
    columns = "rank model.threshold seed status validation test ci95 gain gain_ci95 hard_ratio folder error untrained"
    assert header("sweep/summary.csv").startswith(columns)


def test_the_photo_commands(cli):
    names = ["fruit/apple", "fruit/pear", "milk"]
    for seed, folder in enumerate(("examples", "photos", "more", "checked")):
        samples.photos(Path(folder), names, 3, seed)
    shutil.copy("photos/milk/1.png", "photos/new.jpg")
    Path("corrections.csv").write_text(
        f'\ufeffpath,label,parents\n"{Path.cwd()}/photos/milk/2.png","milk",""\n', "utf-8"
    )
    small = "--encoder identity --size 8"
    for line in (
        f"classify photos --support examples --unlabelled photos --unknown --output labels.csv "
        f"--review review.html {small}",
        "classify photos --support examples --support corrections.csv --unlabelled photos --unknown "
        f"--save classifier.pt --sort sorted {small}",
        "classify --model classifier.pt photos/new.jpg",
        "classify --model classifier.pt --add more --save classifier.pt",
        "score --model classifier.pt checked --unknown --output score",
    ):
        cli(*shlex.split(line))
    columns = (
        "path label probability hard error unknown novelty group group_probability full_path source predicted checksum"
    )
    assert header("labels.csv").startswith(columns)
    score = json.loads(Path("score/score.json").read_text())
    keys = (
        "accuracy interval photos per_class balanced_accuracy levels calibration_error mean_probability hard not_hard"
    )
    assert set(f"{keys} group strangers unknown wrong notes precision f1 confusions checking".split()) <= set(score)
    assert (score["accuracy"], score["photos"], len(list(Path("sorted").rglob("*.*g")))) == (100, 9, 10)
