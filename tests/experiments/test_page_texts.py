"""What the pages say in words, held against the files beside them."""

import json
import re
from pathlib import Path

import pytest
import yaml
from conftest import CLASSIFICATION, EPISODES, PLAIN, results_of, table_of
from page_checks import readable
from scipy.stats import sem

from hypmetric.experiments.evaluation.leaders import Race, answer
from hypmetric.experiments.evaluation.rows import Row
from hypmetric.scoring.noise import Difference


def race(accuracies, ci95, shots=1):
    rows = [Row("set", 5, shots, name, accuracy, 2.0, title=name) for name, accuracy in accuracies.items()]
    return Race(rows, [Difference(row.accuracy - rows[0].accuracy, ci95, True, True, False) for row in rows], False)


def test_exact_ties_share_the_lead():
    said = answer([race({"a": 70, "b": 70, "c": 66}, ci95=1)])
    assert re.search(r"a.* b tie for the lead at 70.00%, 4.00 ± 1.00 points ahead of c, which is beyond noise", said)


def test_many_settings_are_counted_and_never_averaged():
    races = [race({"a": 90, "b": 50}, 1), race({"b": 61, "a": 59}, 1, shots=2), race({"b": 61, "a": 59}, 1, shots=3)]
    said = answer([*races, race({"a": 61, "b": 59}, ci95=3, shots=4)])
    assert "b leads beyond noise in 2" in said
    assert "a in 1" in said
    assert "within noise in 1" in said


def test_an_evaluation_opens_with_the_paired_margin_of_each_kinds_leader(cli, open_tab):
    cli("evaluate", "digits", *PLAIN, "--shots=1", "--episodes=40", "--methods", "soft_kmeans", "tim", "--output=out")
    rows, episodes = table_of("out/table.csv"), table_of("out/episodes.csv")
    tab = readable(open_tab, "out/report.html")
    for number, kind in enumerate(("false", "true")):
        ranked = sorted((row for row in rows if row["transductive"] == kind), key=lambda row: -float(row["accuracy"]))
        first, second = ranked[0], next(row for row in ranked if row["accuracy"] != ranked[0]["accuracy"])
        margins = [float(episode[first["head"]]) - float(episode[second["head"]]) for episode in episodes]
        leader = table_of("out/report_files/leaders.csv")[number]
        assert first["title"] in leader["leader"]
        assert float(leader["margin (points)"]) == pytest.approx(sum(margins) / 40, abs=0.01)
        assert float(leader["± paired"]) == pytest.approx(1.96 * sem(margins), rel=0.05)
        assert f"{leader['margin (points)']} ± {leader['± paired']} points ahead" in tab.inner_text("h1")


@pytest.mark.parametrize(
    ("variant", "said"),
    [
        ("adaptive", "gets a curvature and a projection of its own"),
        ("curvature_only", "gets a curvature of its own"),
        ("fixed", "This head generates nothing for them"),
    ],
)
def test_a_runs_page_describes_only_what_its_head_has(cli, variant, said):
    cli(
        "run", *EPISODES, f"--variant={variant}", "--trainer.num_sanity_val_steps=0", "--analysis=true", "--run_dir=run"
    )
    page, results = Path("run/report.html").read_text(), results_of("run")
    assert said in page
    assert f"{results['hard_ratio']:.0%} of the test queries are hard" in page
    assert f"gets {100 - results['heads']['adaptive']['accuracy']:.1f}% of the test queries wrong" in page
    assert ("Curvature histogram" in page) == (variant != "fixed")
    assert "Curvature by distance in the class tree" not in page  # The digits have no tree.


def test_a_trials_page_names_its_setting_and_leads_to_its_sweep(cli, open_tab):
    command = ["${env}", "hypmetric", "run", *CLASSIFICATION, "--trainer.max_epochs=1", "${args}"]
    sweep = {"method": "grid", "command": command, "parameters": {"model.rank": {"values": [3]}}}
    Path("ranks.yaml").write_text(yaml.safe_dump(sweep))
    cli("sweep", "ranks.yaml", "--run_dir=sweep")
    (trial,) = json.loads(Path("sweep/sweep.json").read_text())["trials"]
    tab = readable(open_tab, Path("sweep", trial["folder"], "report.html"))
    assert "rank=3 of the sweep ranks" in tab.inner_text("h1 + p")
    tab.get_by_text("All trials of the sweep").click()
    assert tab.url == Path("sweep/report.html").absolute().as_uri()
