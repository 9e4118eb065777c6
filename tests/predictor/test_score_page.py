"""The figures of ``score.json`` beyond the accuracy, and the page that leads from them to the photos."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import samples
from conftest import PLAIN, rows
from page_checks import readable
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support


def scored(cli, names, each, noise):
    """Score one example a class on noisy photos, and return the score with the table of the same photos."""
    for folder, count, seed in (("examples", 1, 0), ("test", each, 1)):
        images, labels = samples.pictures(len(names), count, 4, seed, noise)
        samples.folders(Path(folder), images, [names[label] for label in labels], "{number}.png")
    cli("score", "test", "--support=examples", *PLAIN)
    return json.loads(Path("score/score.json").read_text())


def test_precision_f1_and_checking_are_those_of_the_table(cli):
    names = ["a", "b", "c", "d", "e"]
    score, table = scored(cli, names, 8, 160), rows(cli("classify", "test", "--support=examples", *PLAIN).out)
    truth, answers = [Path(row["path"]).parent.name for row in table], [row["label"] for row in table]
    precision, _, f1, _ = precision_recall_fscore_support(truth, answers, zero_division=0)
    assert [score["per_class"][name]["f1"] for name in names] == pytest.approx(100 * f1)
    assert (score["precision"], score["f1"]) == pytest.approx((100 * precision.mean(), 100 * f1.mean()))
    matrix = confusion_matrix(truth, answers) * (1 - np.eye(5, dtype=int))
    assert [one["photos"] for one in score["confusions"]] == sorted(matrix[matrix > 0], reverse=True) != []
    for step in score["checking"]:
        corrected = sorted(table, key=lambda row: float(row["probability"]))[: step["photos"]]
        right = [row in corrected or true == row["label"] for row, true in zip(table, truth, strict=True)]
        assert step["accuracy"] == pytest.approx(100 * np.mean(right))


def test_a_thousand_classes_fit_a_phone_and_every_link_leads_to_its_photos(cli, open_tab):
    score = scored(cli, [f"family {n % 4}/kind {n % 40}/species {n}" for n in range(1000)], 1, 90)
    assert len(score["wrong"]) > 600
    assert Path("score/score.html").stat().st_size < 3e6
    tab = readable(open_tab, "score/score.html")
    assert tab.inner_text("h1").startswith(f"{score['accuracy']:.1f}% of 1,000 photos are right")
    assert "those of ../test" in tab.inner_text("h1 + p")
    assert "from ../examples, with the encoder identity" in tab.inner_text("h1 + p")
    assert tab.locator("a").evaluate_all("all => all.every(a => document.querySelector(a.getAttribute('href')))")
    assert tab.locator(".block").evaluate_all("all => all.map(one => one.getAttribute('x'))") == [
        "0",
        "250",
        "500",
        "750",
    ]
    assert tab.locator("div > .ranking a").count() == 20
    true, taken_for = (link := tab.locator(".ranking a").first).inner_text().split(" → ")
    link.click()
    assert f"taken for {taken_for}" in tab.inner_text(":target")
    assert re.search(f"/{true}/1.png$", tab.get_attribute(":target img", "alt"))


def test_rejected_photos_are_shown_and_a_click_enlarges_one(cli, open_tab):
    images, labels = samples.pictures(5, 12, 16, noise=40)
    known = (labels < 3) & (np.arange(len(labels)) % 2 == 0)
    for folder, some in (("examples", known), ("test", ~known)):
        samples.folders(Path(folder), images[some], [f"kind{label}" for label in labels[some]], "{number}.png")
    flags = ["test", "--support=examples", "--unknown", *PLAIN]
    cli("score", *flags)
    unknown = [row["path"] for row in rows(cli("classify", *flags).out) if row["unknown"] == "true"]
    tab = readable(open_tab, "score/score.html")
    photos = tab.locator("section", has_text="Called unknown").locator("img")
    assert sorted(photos.evaluate_all("all => all.map(one => one.alt)")) == sorted(f"../{path}" for path in unknown)
    assert len(unknown) >= 20
    small = photos.first.bounding_box()["width"]
    photos.first.click()
    assert photos.first.bounding_box()["width"] > 2 * small
