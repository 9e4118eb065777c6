"""``LabellingSession`` and the project that it keeps."""

import json
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
import samples
from conftest import FIXTURES, PLAIN, ROOT, examples_of, rows

from hypmetric import FewShotClassifier, InputError, LabellingSession
from hypmetric.files.project import Project

NAMES = ["a", "b", "c", "d"]


def opened(photos="photos", project="birds", **more):
    return LabellingSession(photos, project, encoder="identity", image_size=8, **more)


def answer(session, photos):
    session.label({path: Path(path).parent.name for path in photos})


def given(session):
    return {f"{path.parent.name}/{path.name}": label for path, label in session.labels.items()}


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def session():
    samples.photos(Path("photos"), NAMES, 6)
    return opened()


def test_one_question_a_class_labels_the_whole_folder_as_classify_would(session, cli):
    before = contents("photos")
    assert {row["label"] for row in session.table()} == {""}
    asked = session.suggest(4)
    answer(session, asked)
    table = session.table()
    assert all(row["label"] == Path(row["path"]).parent.name for row in table)
    assert {Path(row["path"]) for row in table if row["source"] == "given"} == set(asked)
    assert not set(asked) & set(rest := session.suggest(100))
    assert len(set(rest)) == 20
    theirs = rows(cli("classify", Path("photos").absolute(), "--support=birds", "--unlabelled=photos", *PLAIN).out)
    for mine, row in zip(table, theirs, strict=True):
        assert float(mine.pop("probability")) == pytest.approx(float(row.pop("probability")), abs=1e-3)
        assert mine == row
    assert contents("photos") == before
    assert Counter(Project(Path("birds")).decisions().labels.values()) == Counter(NAMES)  # No guess is in the log.


def test_small_classes_are_found_before_large_ones_are_asked_about_again():
    images, labels = samples.pictures(6, 60)
    kept = np.arange(len(labels)) % 60 < np.array([60, 60, 20, 10, 6, 6])[labels]
    samples.folders(Path("photos"), images[kept], list(map(str, labels[kept])))
    assert len({path.parent for path in opened().suggest(6)}) == 6  # At random, that happens once in 300 times.


def test_later_questions_go_to_photos_between_the_classes():
    (images, labels), (others, _) = samples.pictures(2, 40), samples.pictures(2, 40, seed=1, noise=20)
    samples.folders(Path("photos"), images, ["ab"[label] for label in labels])
    samples.folders(Path("photos"), others[:4] // 2 + others[40:44] // 2, ["between"] * 4)
    session = opened()
    answer(session, [path for name in "ab" for path in sorted(Path("photos", name).iterdir())[:4]])
    assert session.suggest(1)[0].parent.name == "between"


def test_every_step_is_undone_in_turn_after_a_restart(session):
    def state(one):
        return given(one), one.classes

    states = []
    for step in (
        lambda: session.label({"photos/a/1.png": "a", "photos/b/1.png": "b", "photos/c/1.png": 3}),
        lambda: session.add_class(" empty "),
        lambda: session.rename_class("a", "A"),
        lambda: session.merge_classes("b", "A"),
        lambda: session.mark_no_class("photos/d/1.png"),
        lambda: session.label({"photos/a/1.png": None}),
        lambda: session.delete_class(3),
    ):
        states.append(state(session))
        step()
    assert state(session) == ({"b/1.png": "A", "d/1.png": ""}, ["A", "empty"])
    later = opened()
    for expected in reversed(states):
        later.undo()
        assert state(later) == state(session) == expected
    with pytest.raises(InputError, match="nothing to undo"):
        later.undo()


def test_mistakes_are_refused_and_store_nothing(session):
    shutil.copy("photos/a/1.png", "photos/twin.png")
    samples.write(Path("photos/broken.png"), b"broken")
    session = opened()
    answer(session, ["photos/b/1.png"])
    for mistake, words in (
        (lambda: session.label({"photos/a/2.png": "a", "nowhere.png": "a"}), "nowhere.png is not among"),
        (lambda: session.label({"photos/broken.png": "a"}), "readable"),
        (lambda: session.label({"photos/a/1.png": "a", "photos/twin.png": "b"}), "identical"),
        (lambda: session.label({"photos/a/1.png": " "}), "characters"),
        (lambda: session.label({"photos/a/1.png": float("nan")}), "must be text"),
        (lambda: session.add_class("b"), "already"),
        (lambda: session.rename_class("b", "b"), "already"),
        (lambda: session.merge_classes("b", "bb"), "no class 'bb'"),
        (lambda: session.merge_classes("b", "b"), "another class"),
        (lambda: session.suggest(0), "from 1"),
        (lambda: session.to_check(95), "at most 1"),
        (session.audit, "two classes"),
        (lambda: session.export("classifier"), "two classes"),
        (lambda: session.export("table", "birds/decisions.sqlite"), "would be lost"),
        (lambda: session.export("table", "photos/a/1.png"), "would be lost"),
        (lambda: session.export("folders", "photos/sorted"), "among the photos"),
        (lambda: opened(project="photos/a"), "holds other files"),
        (lambda: opened(project="photos"), "outside the project"),
        (lambda: opened("nowhere", "new"), "There is no"),
    ):
        with pytest.raises(InputError, match=words):
            mistake()
    assert Project(Path("birds")).decisions().version == 1
    assert not Path("new").exists()
    assert "Cannot read" in next(row["error"] for row in session.table() if row["path"].endswith("broken.png"))


@pytest.mark.parametrize(
    ("moves", "photos", "project"),
    [
        ({"home": "away"}, "away/photos", "away/photos.labels"),
        ({"home/photos.labels": "alone"}, "home/photos", "alone"),
        ({"home/photos/a": "home/photos/b/inside"}, "home/photos", "home/photos.labels"),
    ],
    ids=["all", "project", "photos"],
)
def test_a_project_finds_its_photos_after_a_move(cli, moves, photos, project):
    samples.photos(Path("home/photos"), NAMES, 2)
    answer(opened("home/photos", None), ["home/photos/a/1.png", "home/photos/b/1.png"])
    for old, new in moves.items():
        Path(old).rename(new)
    shutil.copy(f"{photos}/c/1.png", samples.write(Path(photos, "a/new.png"), b""))
    table = rows(cli("classify", photos, f"--support={project}", *PLAIN).out)
    assert sorted(row["label"] for row in table if row["source"] == "given") == ["a", "b"]
    assert sorted(opened(photos, project).labels.values()) == ["a", "b"]


def test_labels_wait_for_photos_that_are_away_and_teach_the_next_folder(session, cli, refused):
    answer(session, session.suggest(4))
    Path("photos").rename("elsewhere")
    samples.photos(Path("next"), NAMES, 3, seed=1)
    assert "hypmetric label" in refused("classify", "next", "--support=birds", *PLAIN)
    assert not opened("next").labels
    assert len(opened("elsewhere").labels) == 4
    table = opened("next").table()
    assert [row["label"] for row in table] == [name for name in NAMES for _ in range(3)]


def test_examples_are_taken_once_and_never_overrule_later_decisions(session, cli):
    samples.photos(Path("examples"), ["birds/a", "b", "c"], 2, seed=1)
    session = opened(support="examples")
    session.rename_class("a", "robin")
    session.rename_class("robin", "wren")
    session.label({"examples/b/1.png": None, "examples/b/2.png": "wren"})
    session.delete_class("c")
    session.label({"examples/c/1.png": "b"})
    Path("examples/b").rename("examples/B")
    shutil.copy("photos/a/1.png", "examples/birds/a/new.png")
    shutil.copy("photos/c/3.png", "examples/c/new.png")
    later = opened(support="examples")
    wrens = dict.fromkeys(["a/1.png", "a/2.png", "a/new.png", "B/2.png"], "wren")
    assert given(later) == wrens | {"c/1.png": "b", "c/3.png": "c", "c/new.png": "c"}
    assert {row["group"] for row in later.table() if row["label"] == "wren" and row["source"] == "given"} == {
        "birds/wren"
    }
    cli("classify", "--support=examples", "--support=birds", *PLAIN, "--save=both.pt")
    assert sorted(examples_of("both.pt").values()) == ["B", "c", *["wren"] * 4]


def test_guesses_that_come_back_as_examples_stay_out_of_the_log(session):
    answer(session, session.suggest(4))
    session.mark_no_class(session.suggest(1))
    for kind, project in (("table", "one"), ("folders", "two")):
        again = opened(project=project, support=session.export(kind))
        assert {path: label for path, label in given(session).items() if label or kind == "table"} == given(again)


def test_a_photo_of_no_class_stays_so_in_every_export_and_in_classify(session, cli):
    names = {"a": "=1+1", "b": '<b>"milk"', "c": "猫"}
    session.label({f"photos/{folder}/1.png": name for folder, name in names.items()})
    session.mark_no_class(Path("photos/d").iterdir())
    session.add_class("0 unused")
    expected = [names.get(Path(row["path"]).parent.name, "") for row in session.table()]
    for table in (
        rows(session.export("table").read_text()),
        rows(cli("classify", "photos", "--support=birds", "--sort=by_classify", *PLAIN).out),
        rows(cli("classify", "photos", "--support=birds/export/labels.csv", *PLAIN).out),
    ):
        assert [row["label"].removeprefix("'") for row in table] == expected
        assert sum(row["source"] == "given" for row in table) == 3 + 6
    for folder in (session.export("folders"), session.export("folders"), Path("by_classify")):
        assert len(list(folder.glob("_unknown/*"))) == 6
        assert len(list(folder.rglob("*.png"))) == 24
    assert Path("birds/export/sorted.1").is_dir()
    assert FewShotClassifier.load(session.export("classifier")).predict("photos/c").tolist() == ["猫"] * 6

    tasks = json.loads(session.export("label_studio").read_text())
    view = ElementTree.parse("birds/export/label_studio.xml").getroot()
    assert [choice.get("value") for choice in view.iter("Choice")] == session.classes
    for task, row in zip(tasks, session.table(), strict=True):
        assert Path(unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))).samefile(row["path"])
        assert set(task) == {"data", "annotations" if row["source"] == "given" else "predictions"}
        (entry,) = task.get("annotations") or task["predictions"]
        names = {"from_name": view.find("Choices").get("name"), "to_name": view.find("Image").get("name")}
        choice = {**names, "type": "choices", "value": {"choices": [row["label"]]}}
        assert entry["result"] == ([choice] if row["label"] else [])


def test_an_audit_describes_the_table_until_another_label_changes():
    samples.photos(Path("photos"), NAMES, 10)
    session = opened()
    answer(session, ["photos/a/1.png", "photos/b/1.png", "photos/c/1.png"])  # So every guess in d is wrong.
    guesses, drawn = session.table(), session.audit(20)
    answer(session, drawn[:-1])
    assert session.accuracy() is None
    assert opened().audit() == drawn[-1:]
    answer(session, drawn[-1:])
    wrong, found = sum(path.parent.name == "d" for path in drawn), session.accuracy()
    assert (found.drawn, found.wrong) == (20, wrong)
    assert found.accuracy == pytest.approx(1 - 17 * wrong / 20 / 40)
    assert found.interval[0] <= 1 - (10 - wrong) / 40 <= found.interval[1]
    assert [row["predicted"] for row in session.table()] == [row["predicted"] for row in guesses]
    assert session.to_check(1) >= session.to_check(0.95) > session.to_check(0.5) == 0
    assert "d" in FewShotClassifier.load(session.export("classifier")).classes_
    assert opened().accuracy() == found

    answer(session, session.suggest(1))
    assert session.accuracy() is None
    assert all(row["label"] == Path(row["path"]).parent.name for row in session.table())
    session.undo()
    answer(session, session.audit(100))
    assert session.accuracy() == (1, (1, 1), 37, 10)
    samples.photos(Path("photos/more"), ["a"], 1, seed=1)
    assert opened().accuracy() is None


def run_sql(statement):
    def change(file):
        with closing(sqlite3.connect(file)) as database, database:
            database.execute(statement)

    return change


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: file.write_bytes(b""), "damaged"),
        (lambda file: file.write_bytes(b"<html>" * 999), "damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:6000]), "damaged"),
        (run_sql("DELETE FROM steps WHERE id = 1"), "step 1 is missing"),
        (run_sql("UPDATE steps SET step = '[1' WHERE id = 2"), "step 2 cannot be read"),
        (run_sql("PRAGMA user_version = 3"), "format 3"),
    ],
    ids=["empty", "page", "cut", "gap", "garbled", "later"],
)
def test_a_damaged_project_is_named_and_left_as_it_is(session, refused, damage, words):
    answer(session, session.suggest(2))
    answer(session, session.suggest(2))
    damage(Path("birds/decisions.sqlite"))
    before = contents("birds")
    assert words in refused("label", "photos", "--project=birds", *PLAIN)
    assert words in refused("classify", "photos", "--support=birds", *PLAIN)
    assert contents("birds") == before


def test_a_project_of_format_1_opens_whole():
    shutil.copytree(FIXTURES / "project_1", "stored")
    session = opened("stored/photos", "stored/birds")
    expected = {"a/1.png": "wren", "b/1.png": "猫", "c/1.png": "", "a/2.png": "wren", "b/2.png": "猫"}
    assert (given(session), session.classes) == (expected, ["empty", "wren", "猫"])
    assert session.accuracy()[2:] == (2, 0)
    for _ in range(4):
        session.undo()
    assert (given(session), session.classes) == ({"a/1.png": "a", "b/1.png": "猫", "c/1.png": ""}, ["a", "猫"])


def test_a_released_project_with_a_merge_an_undo_and_an_audit_opens_whole():
    shutil.copytree(FIXTURES / "project_1", "stored")
    session = opened("stored/photos", "stored/released")
    expected = {"a/1.png": "wren", "a/2.png": "wren", "b/1.png": "Rotkehlchen", "b/2.png": "Rotkehlchen", "c/1.png": ""}
    assert (given(session), session.classes) == (expected, ["Rotkehlchen", "spare", "wren"])
    assert session.accuracy()[2:] == (1, 0)
    assert session._workspace.setup.precision == "float32"


def test_the_manuals_code(tiny_networks):
    samples.photos(Path("photos"), NAMES, 5)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/labelling.md").read_text(), re.DOTALL)
    exec(code, variables := {"ask_someone": lambda path: path.parent.name})
    assert [row["label"] for row in variables["rows"]] == [name for name in NAMES for _ in range(5)]
    assert FewShotClassifier.load("birds.pt").classes_.tolist() == NAMES


def test_following_the_advice_finds_a_class_with_no_label_and_a_renaming_keeps_the_result():
    samples.photos(Path("photos"), NAMES, 100)
    session = opened()
    answer(session, ["photos/a/1.png", "photos/b/1.png", "photos/c/1.png"])
    answer(session, session.audit())
    found, count, first = session.accuracy(), session.to_check(), session.photos_to_check()
    assert (session.is_done(), len(first), count > len(first)) == (False, 53, True)
    session.rename_class("a", "ant")
    assert session.accuracy() == found
    session.undo()
    answer(session, first[:10])
    assert (opened().to_check(), session.photos_to_check(), session.accuracy()) == (count - 10, first[10:], None)
    while not session.is_done():
        answer(session, session.photos_to_check() or session.audit())
    assert all(row["label"] == Path(row["path"]).parent.name for row in session.table())
    assert len(session.labels) < 200


def test_a_project_of_format_2_opens_whole_with_its_settings_its_audit_and_a_redo():
    shutil.copytree(FIXTURES / "project_2", "stored")
    session = LabellingSession("stored/photos", "stored/birds")
    expected = {"a/1.png": "wren", "a/2.jpg": "wren", "b/1.png": "b", "b/2.jpg": "b", "c/1.png": ""}
    assert (given(session), session.accuracy()[2:]) == (expected, (2, 0))
    session.redo()
    assert session.classes == ["b", "later", "wren"]
