"""The page of ``hypmetric label`` never acts on a photo that the person did not mean, and its audit holds."""

import shutil
import time
from pathlib import Path
from threading import Event

import pytest
import samples
from page_driver import card, expect, expect_checked, look, open_view, press, selected, type_class
from served_page import answer_dialog, on_disk, serving, settle

from hypmetric.labelling import sorting
from hypmetric.labelling.web.app import Endpoints

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def photos(isolated):
    samples.photos(Path("examples"), ["a", "b", "c"], 3)
    samples.photos(Path("photos"), ["a", "b", "c"], 8, seed=1)


@pytest.fixture
def slow_saves(monkeypatch):
    def act(*arguments, real=Endpoints._act):
        time.sleep(0.5)
        return real(*arguments)

    monkeypatch.setattr(Endpoints, "_act", act)


def opened(open_tab, address, view=None):
    settle(page := open_tab(address))
    if view:
        open_view(page, view)
    return page


def test_undo_returns_to_the_photo_and_its_own_guess_in_every_view(open_tab):
    with serving("--support=examples") as address:
        page = opened(open_tab, address)
        for view in ("To label", "By label", "Least certain", "b"):
            open_view(page, view)
            path = selected(page)
            type_class(page, "c" if path[0] != "c" else "a")
            settle(page)
            if view == "To label":  # So that its card is one from the classifier that was taught the mistake.
                page.reload()
                settle(page)
            press(page, "Control+z")
            assert selected(page) == path
            expect(page.locator("#message")).to_contain_text(f"Undone: Label {Path(path).name}")
            assert card(page, f"photos/{path}").locator("span").inner_text() in ("", f"{path[0]}?")
            expect(card(page, f"photos/{path}").locator("span")).to_have_text(f"{path[0]}?")
        type_class(page, "b")
        assert on_disk() == {path: "b"}
        open_view(page, "a")  # It does not have that photo.
        press(page, "Control+z")
        assert (selected(page), on_disk()) == (path, {})
        press(page, "Control+Shift+z")
        assert on_disk() == {path: "b"}
        expect(page.locator("#redo")).to_be_disabled()


def test_typing_goes_on_while_saves_are_slow(open_tab, slow_saves):
    with serving() as address:
        page, decided = opened(open_tab, address), {}
        look(page)
        for name in ("laptop", "elephant", "tpyo"):
            decided[path] = name if (path := selected(page)) else None
            page.keyboard.type(f"{name}\n", delay=90)
        page.keyboard.press("Control+z")
        page.keyboard.type("typo")
        press(page, "Enter")
        decided[path] = "typo"
        assert on_disk() == decided
        for name in ("Fox", "fox"):
            decided[selected(page)] = "Fox"
            page.keyboard.type(f"{name}\n", delay=120)
        for _ in range(2):  # The second is too soon after the first, and must leave the digits as keys.
            page.keyboard.type("0\n")
        look(page)
        page.keyboard.type("0\n")
        look(page)
        assert set(on_disk().values()) == {*decided.values(), ""}


def test_what_is_typed_means_what_it_says(open_tab):
    with serving("--support=examples") as address:
        page, decided = opened(open_tab, address, "Least certain"), {}
        for text, label in (("No class", ""), ("2 seater", "2 seater")):
            decided[selected(page)] = label
            type_class(page, text)
        card(page, f"photos/{(labelled := list(decided)[1])}").click()
        press(page, "Backspace", "Escape", " ")
        first = page.locator("#zoom img").element_handle()
        press(page, "Escape", "ArrowRight", " ")
        assert not first.evaluate("image => image.isConnected")  # So it cannot stand under another's name.
        press(page, "Escape", "h", "a")
        owner = selected(page)
        card(page, f"photos/{labelled}").click()
        expect(page.locator("#class")).to_be_empty()
        card(page, f"photos/{owner}").click()
        expect(page.locator("#class")).to_have_value("ha")
        assert on_disk() == decided

        settle(page)
        open_view(page, "a")
        answer_dialog(page, "Rename", "B")
        expect(page.locator("#message")).to_contain_text("There is a class 'b' already")
        page.locator(".card").nth(2).click()
        chosen = selected(page)
        answer_dialog(page, "Rename", "ant")
        expect(page.locator("nav .current span")).to_have_text("ant")
        settle(page)
        assert selected(page) == chosen
        expect(page.locator(".card.selected span")).to_have_text("ant?")
        type_class(page, "b")
        card(page, f"photos/{chosen}").click()  # It has left the class, but not the view.
        answer_dialog(page, "Rename", "ants")
        expect(page.locator("nav .current span")).to_have_text("ants")
        assert selected(page) == chosen

        open_view(page, "2 seater")
        card(page, f"photos/{labelled}").click()
        press(page, "Delete")
        expect(page.locator("#message")).to_contain_text(f"Removed the label of {Path(labelled).name}")


def test_two_tabs_and_a_lost_answer(open_tab):
    with serving("--support=examples") as address:
        page, other = opened(open_tab, address), opened(open_tab, address)
        path = selected(page)
        press(page, "w", "r")
        assert selected(other) == path
        type_class(other, "a")
        expect_checked(page, 1)
        page.route("**/act/label", lambda route: (route.fetch(), route.abort()))
        press(page, "e", "n", "Enter")
        expect(page.locator("#saved")).to_have_text("Saved")
        assert on_disk() == {path: "wren"}

        open_view(page, "wren")
        page.locator("#cards").get_by_role("button", name="Delete").click()
        expect(page.locator("#question")).to_contain_text("1 labelled photo?")
        expect(other.locator("nav")).to_contain_text("wren")
        type_class(other, "wren")
        page.wait_for_function("() => store.labels.size == 11")
        page.locator("#question .primary").click()
        expect(page.locator("#message")).to_contain_text("changed elsewhere")
        assert list(on_disk().values()) == ["wren"] * 2

        open_view(other, "wren")
        other.locator(".card").last.click()
        press(other, "Control+a", "b")
        other.keyboard.press("Enter")
        expect(other.locator("#question")).to_contain_text("changes 2 labels that you have given")


def answer_truthfully(page, names):
    """Answer the audit's photos of each class together."""
    page.wait_for_function("() => slots.every(({ seen }) => seen)")
    for name in names:
        keys = f"slots.filter(({{ photo }}) => photo.path.includes('/photos/{name}/')).map(({{ photo }}) => photo.key)"
        page.evaluate(f"selectPhotos({keys})")  # It is far quicker than fifty clicks.
        type_class(page, name)


def test_an_audit_lasts_through_a_reload_and_a_restart_and_its_advice_ends_in_done(open_tab):
    samples.photos(Path("photos"), ["a", "b", "c", "d"], 30, seed=2)  # No example shows d.
    with serving("--support=examples") as address:
        page = opened(open_tab, address, "Audit")
        page.set_viewport_size({"width": 1900, "height": 1600})
        page.get_by_text("Draw 50 photos").dblclick()
        expect(page.locator(".card")).to_have_count(50)
        hidden = selected(page)
        type_class(page, hidden[0])
        press(page, "Control+z")
        assert selected(page) == hidden
        answer_truthfully(page, "a")
        left = page.locator(".card").count()
        page.reload()
        expect(page.locator("#outlook")).to_contain_text(f"An audit is under way, with {left} photos left")
        open_view(page, "Least certain")
        expect(page.locator(".card")).to_have_count(70)
        look(page)
        page.keyboard.press("Enter")
        expect(page.locator("#question")).to_contain_text("This ends the audit")
        page.keyboard.press("Enter")  # It cancels.

    with serving() as address:
        page, other = opened(open_tab, address), opened(open_tab, address)
        page.set_viewport_size({"width": 1900, "height": 1600})
        page.click("#go-on")
        expect(page.locator(".card")).to_have_count(left)
        answer_truthfully(page, "bcd")
        wrong = sum(name == "d" for name in on_disk().values())
        expect(page.locator(".card b", has_text="guessed")).to_have_count(wrong)
        expect(page.locator(".card.selected")).to_have_count(0)  # So that typing on changes no answer.
        expect(other.locator("#outlook")).to_contain_text(f"with {wrong} of 50 guesses wrong. For the target, check")

        def remaining(tab):
            settle(tab)
            return tab.evaluate("async () => (await fetchOutlook()).to_check")

        asked = remaining(page)
        open_view(page, "Least certain")
        page.locator(".card").last.click()
        type_class(page, selected(page)[0])
        assert remaining(page) == asked
        page.locator(".card").first.click()
        type_class(page, selected(page)[0])
        other.reload()
        assert remaining(page) == remaining(other) == asked - 1
        expect(other.locator("#outlook")).to_contain_text("was right (95% interval")
        for target, words in (("150", "must be from 50 to 100%"), ("60", "Audit again")):
            page.fill("#target", target)
            page.locator("#target").blur()
            expect(page.locator("footer")).to_contain_text(words)
        expect(other.locator("#target")).to_have_value("60")

        page.click("#go-on")
        page.get_by_text("Draw 50 photos").click()
        expect(page.locator(".card")).to_have_count(50)
        answer_truthfully(page, "abcd")
        expect(other.locator("#outlook")).to_contain_text("Done")
        expect(page.get_by_text("Draw 18 more photos")).to_be_visible()


def test_the_page_shows_the_terminals_warnings_and_an_export_until_it_ends(open_tab, monkeypatch):
    go_on, copy = Event(), sorting._copy
    monkeypatch.setattr(sorting, "_copy", lambda *files: go_on.wait(20) and copy(*files))
    with serving("--support=examples") as address:
        page = opened(open_tab, address)
        shutil.copy("birds/decisions.sqlite", "backup")
        press(page, "Enter")
        Path("photos", *on_disk()).unlink()
        samples.write(Path("birds/export/labels.csv"), b"mine")
        open_view(page, "Export")
        page.locator(".heading", has_text="Table").get_by_role("button").click()
        expect(page.locator("#warnings")).to_contain_text("is kept as")
        expect(page.locator("#warnings")).to_contain_text("lacks 1 photo that you have labelled")
        expect(page.locator("#encoding")).to_contain_text("not found: 1 photo")
        page.get_by_text("Dismiss").click()

        page.locator(".heading", has_text="Sorted").get_by_role("button").click()
        open_view(page, "To label")
        press(page, "Enter")
        expect(page.locator("#working")).to_have_text("Exporting…")
        assert not Path("birds/export/sorted").exists()
        go_on.set()
        expect(page.locator("#working")).to_be_hidden()

        shutil.copy("backup", "birds/decisions.sqlite")
        expect(page.locator("#warnings")).to_contain_text("was replaced while it was open")
        expect_checked(page, 0)
        type_class(page, "b")
        assert list(on_disk().values()) == ["b"]
