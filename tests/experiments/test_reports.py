import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import samples
import wandb
from conftest import CLASSIFICATION, EPISODES, PLAIN, QUICK, results_of, table_of
from page_checks import readable
from scipy.stats import sem
from sklearn.datasets import load_digits
from wandb_files import offline_records

from hypmetric.experiments.records.pooling import told_apart
from hypmetric.experiments.records.tracking import logged_in
from hypmetric.experiments.reports.dashboard import workspace
from hypmetric.experiments.reports.tables import Table

ODD = "=<b>$\\x{_50%&猫"


@pytest.fixture(autouse=True)
def forgetful_wandb():
    """W&B remembers the environment that it first saw, and any key."""
    wandb.teardown()
    yield
    wandb.teardown()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_runs_report_is_whole_and_keeps_names_as_text(cli, open_tab):
    images, labels = (array[:500] for array in load_digits(return_X_y=True))
    images = (15 * images).astype("uint8").reshape(-1, 8, 8)
    samples.folders(Path("set"), images, [f"group{label // 2}/{ODD}{label}" for label in labels], "{number}.png")
    flags = ["--encoder.name=identity", "--encoder.size=8", "--model.controls=[cosine]", "--model.whiten=0"]
    # For hard cases to show, a trained generator must be kept, and must change some answers.
    flags += ["--model.learn_prototypes=false", "--model.lr=0.02", "--trainer.num_sanity_val_steps=0"]
    cli("run", "folder", "--data.root=set", *flags, "--model.threshold=0", "--data.test_fraction=0.5", "--run_dir=run")
    page, files = Page("run/report.html"), Path("run/report_files")
    assert ODD in page.text
    assert not page.tags & {"b", "script"}
    assert all(link.startswith("data:") for link in page.links)
    assert {p.stem for p in files.glob("*.pdf")} == {
        "gains",
        "hard_ratio",
        "tsne_level_0",
        "training",
        "wrong",
        "disk",
        "hard_cases",
        "tsne",
        "curvature",
        "curvature_training",
        "curvature_tree",
        "low_rank",
    }
    tables = {"heads", "classes", "confusions", "mining", "levels", "hyperbolicity", "hard_cases", "wrong", "curvature"}
    assert {p.stem for p in files.glob("*.csv")} == {p.stem for p in files.glob("*.tex")} == tables
    heads, cases = (
        list(csv.reader((files / f"{n}.csv").read_text("utf-8-sig").splitlines())) for n in ("heads", "hard_cases")
    )
    assert {row[0]: row[1] for row in heads[1:]} == {
        n: f"{h['accuracy']:.2f}" for n, h in results_of("run")["heads"].items()
    }
    assert cases[1][1].startswith(f"'{ODD}")

    results, tab = results_of("run"), readable(open_tab, "run/report.html")
    assert tab.title() == "set · hypmetric"
    assert f"scores {results['heads']['adaptive']['accuracy']:.2f}" in tab.inner_text("h1")
    figures = tab.locator("img").evaluate_all("all => all.map(one => one.alt)")
    assert figures[:3] == ["Gain over each control", "Hard-pair ratio", "Curvature histogram"]
    assert f"gets {100 - results['heads']['adaptive']['accuracy']:.1f}% of the test images wrong" in page.text
    assert {f"figures/{p.stem}" for p in files.glob("*.pdf")} <= set(
        re.findall(r"figures/\w+", workspace("someone", "hypmetric")._to_model().model_dump_json())
    )


def test_latex_is_escaped():
    lines = Table("t", "", "", ["a", "±"], [["[x]_\\$&%#{}~^", -1.234]]).latex().splitlines()
    assert lines[2] == r"a & $\pm$ \\"
    assert lines[4] == r"{[}x]\_\textbackslash{}\$\&\%\#\{\}\textasciitilde{}\textasciicircum{} & -1.23 \\"


def test_several_runs_are_grouped_by_what_differs(cli, open_tab):
    for rank, seed in ((2, 0), (2, 1), (3, 0)):
        cli("run", *CLASSIFICATION, f"--model.rank={rank}", f"--seed_everything={seed}", f"--run_dir=all/{rank}-{seed}")
    shutil.copytree("all/2-0", "again")  # The same run twice is no further seed.
    said = cli("report", "all/2-0", "all/2-1", "all/3-0", "again").err
    assert f"again has the settings, seed and data of {Path('all/2-0')}, and is left out" in said
    with Path("report_files/comparison.csv").open(encoding="utf-8-sig") as file:
        rows = {row["setting"]: row for row in csv.DictReader(file)}
    mean = sum(results_of(f"all/2-{seed}")["heads"]["adaptive"]["accuracy"] for seed in (0, 1)) / 2
    assert (rows["2-0, 2-1"]["seeds"], rows["2-0, 2-1"]["test (%)"], rows["3-0"]["seeds"]) == ("2", f"{mean:.2f}", "1")
    assert {tuple(row.values()) for row in table_of("report_files/settings.csv")} == {
        ("2-0, 2-1", "rank=2"),
        ("3-0", "rank=3"),
    }

    tab = readable(open_tab, "report.html")
    assert tab.locator("a").all_inner_texts().count("all/2-1 (seed 1)") == 1
    assert all(Path(link).is_file() for link in Page("report.html").links if not link.startswith("data:"))
    with Path("report_files/differences.csv").open(encoding="utf-8-sig") as file:
        _, second = csv.DictReader(file)
    hits = {
        name: 100 * np.array(json.loads(Path(f"all/{name}/analysis.json").read_text())["hits"])
        for name in ("2-0", "2-1", "3-0")
    }
    assert hits["3-0"].mean() == pytest.approx(results_of("all/3-0")["heads"]["adaptive"]["accuracy"])
    assert float(second["±"]) >= 1.96 * sem(hits["3-0"] - (hits["2-0"] + hits["2-1"]) / 2) - 0.006
    assert second["that is"].endswith("noise, paired")


def test_no_tie_prints_as_noise_and_no_two_settings_share_a_label():
    assert Table("t", "", "", [], [[-7.4e-16, 0.002]]).text()[1] == ["0.00", "2.0e-03"]
    assert told_apart([{"model.lr": 0.12345678}, {"model.lr": 0.5}]) == ["lr=0.123457", "lr=0.5"]
    assert told_apart([{"model.lr": 0.1234561}, {"model.lr": 0.1234562}]) == ["lr=0.1234561", "lr=0.1234562"]
    assert told_apart([{"model.threshold": 0.99999999}]) == ["threshold=0.99999999"]
    assert len(set(told_apart([{"model.head": "1"}, {"model.head": 1}]))) == 2


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_the_tables_compile_with_names_in_any_script(cli, engine):
    if not shutil.which(engine):
        pytest.skip(f"{engine} is not on the PATH")
    name = "Żółć_ñ猫Ωж%&"
    samples.photos(Path(name), ["a", "b", "c"], 4)
    cli(
        "evaluate",
        name,
        *PLAIN,
        "--ways=2",
        "--shots=1",
        "--queries=2",
        "--episodes=4",
        "--against=cosine",
        "--output=t",
    )
    every = [["".join(map(chr, range(start, start + 16)))] for start in (*range(0, 0x250, 16), 0x1EA0, 0x2010, 0x1F600)]
    Path("every.tex").write_text(Table("t", "", "", ["name"], every).latex(), encoding="utf-8")
    inputs = "".join(rf"\input{{{file}}}" for file in ("t/table", "t/report_files/data_1", "every"))
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}\listoftables{inputs}\end{{document}}"
    )
    for _ in range(2):  # The second run reads the captions back.
        compiled = subprocess.run(
            [engine, "-halt-on-error", "paper.tex"], capture_output=True, stdin=subprocess.DEVNULL, check=False
        )
        assert compiled.returncode == 0, compiled.stdout[-1500:]
    assert r"\.{Z}ół\'{c}\_ñ{\unicodechar{猫}{732B}}" in Path("t/table.tex").read_text(encoding="utf-8")


@pytest.mark.slow
def test_what_an_offline_wandb_run_recorded(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_PROJECT", "mine")
    outcome = cli("run", *EPISODES, "--analysis=true", "--model.threshold=0.8", "--wandb.mode=online", "--run_dir=run")
    assert "kept offline" in outcome.err
    (path,) = Path("run/wandb").glob("offline-*/*.wandb")
    records, results = list(offline_records(path)), results_of("run")
    assert {record.run.project for record in records} - {""} == {"mine"}
    config = {item.key: json.loads(item.value_json) for record in records for item in record.run.config.update}
    assert (config["model"]["threshold"], config["encoder"]["name"], config["data"]["queries"]) == (0.8, "identity", 5)
    logged = {".".join(i.nested_key) or i.key: json.loads(i.value_json) for r in records for i in r.history.item}
    assert logged["test/hard_ratio"] == pytest.approx(results["hard_ratio"])
    assert logged["validate/accuracy"] == pytest.approx(results["validation"]["accuracy"])
    assert logged["test/curvature._type"] == "histogram"
    assert sum(logged["test/curvature.values"]) == round(results["hard_ratio"] * 9 * 25 * 5)
    table = json.loads((path.parent / "files" / logged["heads.path"]).read_text())
    assert {row[0]: row[1] for row in table["data"]} == {
        name: head["accuracy"] for name, head in results["heads"].items()
    }
    assert (path.parent / "files" / logged["figures/disk.filenames"][0]).read_bytes().startswith(b"\x89PNG")
    assert "test/curvature_bin_10" in Path("run/curvature.csv").read_text()
    assert "curvature" not in Path("run/metrics.csv").read_text()
    # Every metric that the dashboard draws is one that a run logs.
    view = workspace("someone", "hypmetric")._to_model().model_dump_json()
    drawn = set(re.findall(r"(?:val|validate|test|cost)/\w+", view))
    assert len(drawn) > 5
    assert drawn <= {key.partition(".")[0] for key in logged}


@pytest.mark.slow
@pytest.mark.parametrize("asked", [False, True])
def test_wandb_gets_the_users_photos_only_if_asked(cli, monkeypatch, asked):
    monkeypatch.delenv("WANDB_MODE")
    images, labels = samples.pictures(3, 12, noise=1500)
    samples.folders(Path("photos"), images, ["abc"[label] for label in labels])
    own = ["folder", "--data.root=photos", "--encoder.name=identity", "--encoder.size=8", *QUICK, "--analysis=true"]
    cli(
        "run",
        *own,
        "--model.controls=[cosine]",
        "--model.threshold=0",
        *["--wandb.photos=true"] * asked,
        "--run_dir=run",
    )
    figures = {path.name.rsplit("_", 2)[0] for path in Path("run/wandb").glob("offline-*/files/media/images/figures/*")}
    assert "disk" in figures
    assert bool(figures & {"wrong", "hard_cases"}) == asked


def test_the_dashboard_says_that_it_needs_an_account(refused):
    assert "wandb login" in refused("dashboard", "--entity=someone")


def test_a_users_own_wandb_logger_and_progress_bar_are_the_ones_in_use(cli, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    logger = ["--trainer.logger=WandbLogger", "--trainer.logger.project=mine", "--trainer.logger.save_dir=wb"]
    logger.append("--trainer.logger.offline=true")
    outcome = cli("run", *CLASSIFICATION, *logger, "--trainer.callbacks=TQDMProgressBar", "--run_dir=run")
    assert "Epoch 1" in outcome.out
    (path,) = Path().rglob("*.wandb")
    records = list(offline_records(path))
    assert (path.parts[0], {record.run.project for record in records} - {""}) == ("wb", {"mine"})
    assert "model" in {item.key for record in records for item in record.config.update}
    assert "test/gain" in {item.key or item.nested_key[0] for record in records for item in record.history.item}


def test_a_login_is_seen_wherever_wandb_keeps_it(tmp_path, monkeypatch):
    for name in ("NETRC", "WANDB_MODE"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert not logged_in()
    (tmp_path / "_netrc").write_text(f"machine api.wandb.ai\n  login user\n  password {'0' * 40}\n")
    assert logged_in()
