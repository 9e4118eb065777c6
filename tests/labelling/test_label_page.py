"""The page of ``hypmetric label``, in Chromium."""

import shutil
from pathlib import Path
from threading import Semaphore

import firefox
import pytest
import samples
from conftest import rows
from page_driver import IS_SEEN, card, expect, expect_checked, look, open_view, press, selected, type_class
from served_page import IS_SETTLED, answer_dialog, on_disk, serving, settle

from hypmetric.labelling.album import Album

pytestmark = pytest.mark.slow

NAMES = {"a": '<img src=x onerror="document.title=1">', "b": "banana and a very long name " * 3 + "at last", "c": "猫"}


def test_from_no_labels_to_an_audited_export(open_tab):
    samples.photos(Path("photos"), list(NAMES), 8)
    samples.write(Path("photos/<!--<script>.jpg"), b"broken")
    with serving() as address:
        page = open_tab(address)
        page.set_viewport_size({"width": 800, "height": 800})
        expect(page.locator(".card")).to_have_count(12)
        for _ in NAMES:
            path = selected(page)
            type_class(page, NAMES[path[0]].replace("猫", "cat"))
            assert on_disk()[path] == NAMES[path[0]].replace("猫", "cat")
            expect(card(page, path)).to_have_count(0)
        expect(page.locator("#saved")).to_have_text("Saved")
        open_view(page, "cat")
        answer_dialog(page, "Rename", "猫")
        expect(page.locator("nav .current span")).to_have_text("猫")
        settle(page)
        open_view(page, "To label")
        for one in page.locator(".card").all():
            expect(one.locator("span")).to_have_text(NAMES[Path(one.get_attribute("title")).parent.name] + "?")
        assert page.evaluate("[...document.querySelectorAll('span, html')].every(e => e.scrollWidth <= e.clientWidth)")
        press(page, "Enter", "1", " ")
        page.wait_for_function("() => document.querySelector('#zoom img').naturalWidth == 8")
        press(page, "Escape")

        kind = selected(page)[0]
        page.click("#similar")
        expect(page.locator(".heading h2")).to_contain_text("Like")
        assert {Path(one.get_attribute("title")).parent.name for one in page.locator(".card").all()[:8]} == {kind}
        open_view(page, "Unreadable")
        expect(page.locator(".card")).to_contain_text("<!--<script>.jpg")

        open_view(page, "Audit")
        page.get_by_text("Draw 19 photos").click()
        expect(page.locator(".card")).to_have_count(19)
        assert "?" not in page.locator("#cards .grid").inner_text()
        press(page, "Enter")  # There is no guess to confirm here.
        for folder, name in NAMES.items():
            for number, one in enumerate(page.locator(f'.card[title*="/photos/{folder}/"]').all()):
                one.click(modifiers=["ControlOrMeta"] if number else [])
            look(page)
            page.locator(".offer", has_text=name).click()
            expect(page.locator(f'.card[title*="/photos/{folder}/"]')).to_have_count(0)
        expect(page.locator("#outlook")).to_contain_text("100.0% of the folder is right")
        open_view(page, "Export")
        page.locator(".heading", has_text="Table").get_by_role("button").click()
        expect(page.locator("#message")).to_contain_text("Wrote the table")
        assert page.title() == "Label · hypmetric"
    table = rows(Path("birds/export/labels.csv").read_text())
    assert [row["label"] for row in table if not row["error"]] == [name for name in NAMES.values() for _ in range(8)]


def test_rounds_tabs_and_slips_never_change_what_a_person_decided(open_tab):
    samples.photos(Path("examples"), ["a", "b", "c"], 4)
    samples.photos(Path("photos"), ["a", "b", "c"], 8, seed=1)
    with serving("--support=examples") as address:
        page, other = open_tab(address), open_tab(address)
        settle(page)
        open_view(page, "a")
        card(page, "photos/a/1.png").click()
        type_class(page, "B")  # The classifier goes on disagreeing with this.
        card(page, "examples/a/1.png").click()
        press(page, "Delete")
        open_view(page, "c")
        decided = {"a/1.png": "b", selected(page): "c"}
        look(page)
        page.locator(".offer").first.dblclick(delay=60)
        look(page)
        decided[selected(page)] = "banana"
        page.keyboard.type("banana")
        assert len(on_disk()) == 2
        page.click("#confirm")
        look(page)
        decided[selected(page)] = ""
        page.keyboard.down("0")
        look(page)
        page.keyboard.down("0")  # It is held down.
        page.keyboard.up("0")
        look(page)
        assert on_disk() == decided

        expect_checked(other, 4)
        open_view(other, "c")
        other.route("**/status", lambda route: route.abort())  # So this tab does not hear of the merging.
        open_view(page, "c")
        answer_dialog(page, "Merge", "banana")
        expect(page.locator("nav .current span")).to_have_text("banana")
        press(other, "Enter")
        expect(other.locator("#saved")).to_have_text("Not saved")
        decided = {path: "banana" if name == "c" else name for path, name in decided.items()}
        assert on_disk() == decided
        other.close()
        settle(page)
        look(page)
    press(page, "Enter")
    expect(page.locator("#saved")).to_have_text("Not saved")

    with serving("--support=examples") as address:
        page = open_tab(address)
        settle(page)
        expect_checked(page, 4)
        page.reload()  # The guesses are ready when the page opens.
        expect(page.locator("#outlook")).to_contain_text("Only an audit")
        expect_checked(page, 4)
        assert page.locator("nav hr ~ button span").all_inner_texts() == ["a", "b", "banana"]
        open_view(page, "Suspect examples")
        card(page, "photos/a/1.png").click()
        expect(page.locator(".offer span")).to_contain_text(["b", "a"])
        press(page, "Enter")
        expect(page.get_by_role("navigation").get_by_role("button", name="Suspect")).to_contain_text("0")
        open_view(page, "a")
        expect(card(page, "examples/a/1.png")).to_have_count(0)
        answer_dialog(page, "Delete")
        expect(page.locator("nav .current span")).to_have_text("To label")
        answer_dialog(page, "New class", "empty")
        expect(page.locator("nav hr ~ button span")).to_have_text(["b", "banana", "empty"])
        assert on_disk() == decided
        for classes in (["b", "banana"], ["a", "b", "banana"], ["a", "b", "banana"], ["a", "b", "banana", "c"]):
            with page.expect_response("**/act/undo"):
                page.click("#undo")
            expect(page.locator("nav hr ~ button span")).to_have_text(classes)


def test_labelling_begins_while_photos_are_encoded(open_tab, monkeypatch):
    samples.photos(Path("photos"), ["a", "b"], 24)
    turns, read = Semaphore(1), Album.with_photos
    monkeypatch.setattr(Album, "with_photos", lambda *arguments: turns.acquire(timeout=30) and read(*arguments))
    with serving() as address:
        page = open_tab(address)
        expect(page.locator("#encoding")).to_contain_text("Encoded 32 of 48")
        path = selected(page)
        type_class(page, "01 first")
        second = selected(page)
        type_class(page, "10 euro")
        assert on_disk() == {path: "01 first", second: "10 euro"}
        turns.release(99)
        expect(page.locator("#progress")).to_have_text("2 of 48 photos checked")

        shutil.move(Path("photos", path), "photos/a/moved.png")
        samples.photos(Path("photos"), ["new"], 2, seed=1)
        open_view(page, "Export")
        page.get_by_text("Read it again").click()
        expect(page.locator("#progress")).to_have_text("2 of 50 photos checked")


def test_the_main_loop_in_firefox():
    if (program := shutil.which("firefox") or shutil.which("firefox-esr")) is None:
        pytest.skip("Firefox is not on the PATH")
    samples.photos(Path("photos"), ["a", "b"], 6)
    with serving() as address, firefox.tab_of(program) as tab:

        def photo():
            return "/".join(tab.wait_for(f"{IS_SETTLED} && {IS_SEEN} && current()?.path").split("/")[-2:])

        tab.goto(address)
        decided = {}
        for _ in range(2):
            decided[path] = (path := photo())[0]
            tab.press(path[0])
            tab.press(firefox.ENTER)
        decided[path] = (path := photo())[0]
        tab.press("2")
        assert (photo() != path, on_disk()[path] != path[0]) == (True, True)
        tab.press(firefox.CONTROL, "z")
        assert photo() == path
        tab.press(firefox.ENTER)
        photo()
        assert on_disk() == decided
