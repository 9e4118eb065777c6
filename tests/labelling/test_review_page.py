"""The page of ``classify --review``, in Chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest
import samples
import torch
from conftest import PLAIN, examples_of, rows
from page_driver import card, expect, expect_checked, look, open_view, press, selected, type_class

from hypmetric.files.storage import file_hash

pytestmark = pytest.mark.slow

NAMES = ['<img src=x onerror="document.title=1">', "=1+1", "pets/猫"]


@pytest.fixture
def review(cli, open_tab):
    def written_and_opened(*flags, name="out/page.html"):
        cli("classify", "photos", *PLAIN, f"--review={name}", *flags)
        return open_tab(Path(name).resolve().as_uri())

    return written_and_opened


def saved_manifest(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    listed = rows(Path(path).read_text())
    labels = {row["path"].removeprefix("../"): row["label"] for row in listed}
    assert len(labels) == len(listed)
    return labels


def test_correcting_by_keys_and_mouse_and_feeding_it_back(cli, review):
    samples.photos(Path("examples"), NAMES, 5)
    Path("examples/=1+1/1.png").rename("examples/pets/猫/misfiled.png")
    samples.photos(Path("photos"), ["a", "b", "c", "d"], 4, seed=1)
    samples.write(Path("photos/<!--<script>.jpg"), b"broken")
    page = review("--support=examples", "--unknown_above=0.75", "--output=table.csv")
    open_view(page, "By label")
    cards = page.locator(".card")
    assert page.locator(".heading h2").all_inner_texts() == ['<img src=x onerror="document.title=1">', "=1+1", "猫"]
    first = sorted(
        (row for row in rows(Path("table.csv").read_text()) if "/a/" in row["path"]), key=lambda row: row["probability"]
    )
    paths = [one.get_attribute("title").removeprefix("../") for one in cards.all()]
    assert paths[:4] == [row["path"] for row in first]  # The least certain first.
    expect(page.locator("#nearest figcaption")).to_have_text([NAMES[0]] * 3)
    press(page, " ")
    page.wait_for_function("() => document.querySelector('#zoom img').naturalWidth == 8")
    assert page.locator("#zoom img").get_attribute("src") == f"../{paths[0]}"

    runner_up = page.locator(".offer span").nth(1).inner_text()
    press(page, " ", "2", "Enter", "3", "Control+z")  # Change one, confirm the next, change a third and undo that.
    assert paths[2].endswith(selected(page))
    press(page, "Control+Shift+z")
    expect_checked(page, 3)
    press(page, "Control+z")
    cards.nth(4).click()
    cards.nth(6).click(modifiers=["Shift"])
    cards.nth(5).click(modifiers=["ControlOrMeta"])
    look(page)
    page.click("#confirm")
    open_view(page, "Unknown")
    press(page, "Control+a")
    type_class(page, '+new, "odd"')
    page.reload()
    expect_checked(page, 8)

    open_view(page, "Suspect examples")
    assert selected(page) == "猫/misfiled.png"
    look(page)
    page.locator(".offer", has_text="=1+1").click()
    open_view(page, "Unreadable")
    expect(cards).to_contain_text("<!--<script>.jpg")
    assert page.title() == "Review · hypmetric"

    saved_manifest(page, "far/away/corrections.csv")
    cli("classify", "--support=far/away/corrections.csv", *PLAIN, "--save=m.pt")
    labels, stored = examples_of("m.pt"), torch.load("m.pt")
    expected = {paths[0]: runner_up, paths[1]: NAMES[0], paths[4]: "=1+1", paths[6]: "=1+1"}
    expected |= {f"photos/d/{number}.png": '+new, "odd"' for number in range(1, 5)}
    assert {path: label for path, label in labels.items() if path.startswith("photos")} == expected
    assert labels["examples/pets/猫/misfiled.png"] == "=1+1"
    assert stored["parents"][stored["classes"].index("猫")] == ("pets",)


def test_later_rounds_keep_what_the_files_say(cli, review, open_tab, monkeypatch, tmp_path):
    samples.photos(Path("home/examples"), ["a", "b", "c"], 4)
    samples.photos(Path("home/photos"), ["a", "b", "c"], 4, seed=1)
    shutil.copy("home/photos/a/1.png", "home/photos/a/copy.png")
    monkeypatch.chdir("home")
    page = review("--support=examples")
    other = open_tab(page.url)
    for tab, view, path, keys in (
        (page, "a", "photos/a/1.png", ["b", "Enter"]),  # The classifier goes on disagreeing with this.
        (other, "b", "photos/b/1.png", ["0"]),
        (other, "c", "photos/c/1.png", ["Enter"]),
        (other, "c", "examples/c/1.png", ["Delete"]),
    ):
        open_view(tab, view)
        card(tab, path).click()
        press(tab, *keys)
    expect(page.locator("#progress")).to_have_text("3 of 12 photos checked")
    expect(page.locator("#saved")).to_contain_text("4 decisions not yet in the files")
    expect(card(page, "photos/a/1.png")).to_have_class(re.compile("not-in-files"))
    first = saved_manifest(page, "out/one.csv")
    assert [first[f"photos/{name}/1.png"] for name in "abc"] + [first["examples/c/1.png"]] == ["b", "", "c", ""]

    for name in ("out/another.html", "out/page.html"):  # Without the browser's help, and then with it.
        page = review("--support=examples", "--support=out/one.csv", name=name)
        expect_checked(page, 3)
        open_view(page, "b")
        expect(card(page, "photos/a/1.png").locator("figcaption")).to_have_text("b✓")
        expect(page.locator("#saved")).to_be_empty()
        assert saved_manifest(page, "out/two.csv") == first

    open_view(page, "c")
    press(page, "Enter")  # It is never saved, and its class is then renamed on disk.
    Path("out/two.csv").write_text(Path("out/two.csv").read_text().replace('"c"', '"crow"'))
    page = review("--support=out/two.csv")
    expect(page.locator("#message")).to_contain_text("1 decision")
    assert set(saved_manifest(page, "out/three.csv").values()) == {"a", "b", "crow", ""}

    monkeypatch.chdir(tmp_path)
    Path("home").rename("moved")
    table = rows(cli("classify", "moved/photos", "--support=moved/out/three.csv", *PLAIN, "--save=moved/m.pt").out)
    given = {row["path"].removeprefix("moved/photos/"): row["label"] for row in table if row["source"] == "given"}
    assert given == {"a/1.png": "b", "a/copy.png": "b", "b/1.png": "", "c/1.png": "crow"}
    assert len(examples_of("moved/m.pt")) == 12 - 1 + 2


def test_a_selection_can_be_confirmed_in_the_pages_first_second(review):
    samples.photos(Path("examples"), ["a", "b"], 3)
    samples.photos(Path("photos"), ["a", "b"], 2, seed=1)
    page = review("--support=examples")
    open_view(page, "Least certain")
    press(page, "Control+a")
    page.evaluate("() => { pausedUntil = offersPausedUntil = 0; performance.now = () => 500; }")
    page.keyboard.press("Enter")
    expect_checked(page, 4)


def test_thousands_of_photos_are_drawn_as_needed_and_decided_at_once(review):
    samples.photos(Path("examples"), ["a", "b"], 3)
    samples.photos(Path("photos"), ["a", "b"], 1000, seed=1)
    page = review("--support=examples")
    stored = json.dumps([[file_hash(Path("photos/a/1.png")), "a"]])  # As version 0.2 kept a decision.
    page.evaluate("text => localStorage.setItem(store.storageKey, text)", stored)
    page.reload()
    expect_checked(page, 1)
    open_view(page, "Least certain")
    drawn = page.locator(".card").count()
    assert drawn < 400
    page.locator(".card").last.scroll_into_view_if_needed()
    expect(page.locator(".card").nth(drawn)).to_be_attached()
    press(page, "ArrowDown")
    assert page.locator(".selected").bounding_box()["x"] == page.locator(".card").first.bounding_box()["x"]
    press(page, "Control+a")
    for _ in range(2):  # The second Enter cancels the question about the photos that were never on the screen.
        page.keyboard.press("Enter")
    look(page)
    expect_checked(page, 1)
    page.keyboard.press("Enter")
    page.get_by_text("Decide on all 1999").click()
    expect_checked(page, 2000)
    assert page.locator(".card").count() < 1000
    labels = saved_manifest(page, "all.csv")
    assert len(labels) == 2006
    assert all(label == Path(path).parent.name for path, label in labels.items())
