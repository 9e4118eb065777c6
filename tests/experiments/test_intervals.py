"""``report``, ``sweep`` and ``evaluate`` meet one test, and give one interval."""

import html
from pathlib import Path

import pytest
import samples
import torch
import yaml
from conftest import FEATURES, FEW, table_of

from hypmetric.scoring.noise import ONE_RUN
from hypmetric.selection import controls

EPISODIC = [*FEATURES, "--task=episodic", *FEW, "--data.queries=5", "--data.test_episodes=50", "--model.lr=0.02"]
EVALUATE = ["evaluate", "set.npz", "--shots=1", "--queries=5", "--episodes=50", "--output=out"]


@pytest.fixture(autouse=True)
def features(isolated):
    samples.feature_file("set.npz", classes=30, each=12)


def test_all_seeds_meet_one_test_unless_it_is_to_follow_them(cli):
    def queries(*flags):
        cli("fit", *EPISODIC, "--trainer.max_epochs=1", *flags, f"--run_dir={len(made)}")
        cli("predict", f"--ckpt_path={len(made)}")
        return [row["path"] for row in table_of(f"{len(made)}/predictions.csv")]

    made = []
    for flags in (["--seed_everything=1"], ["--seed_everything=2"], ["--seed_everything=2", "--data.test_seed=null"]):
        made.append(queries(*flags))
    assert made[0] == made[1] != made[2]


def test_report_and_evaluate_give_the_same_difference(cli):
    for seed in range(3):
        for name, head in (("A", "adaptive"), ("B", "hyp_protonet")):
            cli("run", *EPISODIC, f"--model.head={head}", f"--seed_everything={seed}", f"--run_dir=runs/{name}/{seed}")
    cli("report", "runs")
    cli(*EVALUATE, "--model", "A=runs/A", "B=runs/B", "--against=B")
    row = next(row for row in table_of("out/table.csv") if row["head"] == "A")
    _, second = table_of("runs/report_files/differences.csv")
    assert abs(float(second["minus the first"])) == pytest.approx(abs(float(row["difference"])), abs=0.01)
    assert float(second["±"]) == pytest.approx(float(row["difference_ci95"]), abs=0.01)
    ours = next(line for line in table_of("runs/report_files/comparison.csv") if line["setting"].startswith("A"))
    assert float(ours["± gain"]) == pytest.approx(float(row["gain_ci95"]), abs=0.01)


def test_one_config_under_other_seeds_is_level_with_itself(cli):
    for seed in range(6):
        cli("fit", *EPISODIC, f"--seed_everything={seed}", f"--run_dir=runs/{'AB'[seed // 3]}/{seed}")
    cli(*EVALUATE, "--episodes=3000", "--model", "A=runs/A", "B=runs/B", "--against=B")
    row = next(row for row in table_of("out/table.csv") if row["head"] == "A")
    assert abs(float(row["difference"])) < float(row["difference_ci95"])
    assert (row["counts_training"], ONE_RUN in Path("out/table.tex").read_text()) == ("true", False)
    episodes = torch.tensor([float(line["A"]) - float(line["B"]) for line in table_of("out/episodes.csv")])
    assert float(row["difference_ci95"]) > 2 * 1.96 * episodes.std() / 3000**0.5  # That is the test's noise alone.


def test_with_one_run_a_side_every_page_and_caption_says_what_is_left_out(cli):
    assert ONE_RUN in cli("run", *EPISODIC, "--run_dir=runs/a").out
    cli("run", *EPISODIC, "--model.rank=2", "--run_dir=runs/b")
    cli("report", "runs")
    cli(*EVALUATE, "--model=runs/a", "--against=cosine")
    for path in ("runs/a/report.html", "runs/report.html", "out/report.html", "out/table.tex"):
        assert ONE_RUN in html.unescape(Path(path).read_text()), path


def test_a_sweep_ranks_identical_answers_as_a_tie_with_no_interval(cli):
    sweep = {"method": "grid", "command": ["hypmetric", "run", *EPISODIC, "${args}"]}
    Path("mine.yaml").write_text(yaml.safe_dump(sweep | {"parameters": {"model.threshold": {"values": [0, 0.001, 1]}}}))
    cli("sweep", "mine.yaml", "--seeds", 0, 1, "--run_dir=sweep")
    places = {row["model.threshold"]: row["rank"] for row in table_of("sweep/summary.csv")}
    assert places["0"] == places["0.001"] != places["1"]
    assert sorted(places.values()) in (["1", "1", "3"], ["1", "2", "2"])
    cli(
        "report",
        *(f"sweep/{row['folder']}" for row in table_of("sweep/summary.csv") if row["model.threshold"] != "1"),
        "--output=tie/page.html",
    )
    (path,) = Path("tie").rglob("differences.csv")
    assert [table_of(path)[1][column] for column in ("minus the first", "±")] == ["0.00", "0.00"]


def test_trained_rivals_get_the_budget_of_the_run(cli, monkeypatch):
    budgets = set()

    def train(head, training, held_out, budget, *rest, real=controls.train_on_episodes, **named):
        budgets.add((budget.steps, budget.ways, budget.seed))
        return real(head, training, held_out, budget, *rest, **named)

    monkeypatch.setattr(controls, "train_on_episodes", train)
    for seed, epochs in ((1, 2), (2, 3)):
        flags = [f"--seed_everything={seed}", f"--trainer.max_epochs={epochs}", "--data.train_ways=6"]
        cli("fit", *EPISODIC, *flags, "--model.controls=[hyp_protonet]", f"--run_dir=runs/{seed}")
    steps = [torch.load(f"runs/{seed}/checkpoints/last.ckpt")["global_step"] for seed in (1, 2)]
    assert budgets == (expected := {(steps[0], 6, 1), (steps[1], 6, 2)})
    budgets.clear()
    cli(*EVALUATE, "--model=runs", "--methods=relation")
    assert budgets == expected
