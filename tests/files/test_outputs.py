"""What cannot be made again is never replaced, and what is shared gives away no more than it must."""

import json
import os
import re
import shutil
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import samples
import torch
from conftest import CLASSIFICATION, PLAIN, QUICK, ROOT, examples_of, rows

from hypmetric import FewShotClassifier, InputError
from hypmetric.files.outputs import write_output
from hypmetric.files.paths import with_relative_paths
from hypmetric.images.identity import photo_key
from hypmetric.labelling.sorting import Sorting
from hypmetric.predictor.labelled import LabelledPhoto

NAMES = ["a", "b", "c"]
CLASSIFY = ["classify", "photos", "--support=examples", *PLAIN]


@pytest.fixture(autouse=True)
def photos(isolated):
    samples.photos(Path("examples"), NAMES, 4)
    samples.photos(Path("photos"), NAMES, 2, seed=1)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_an_untouched_table_is_replaced_and_an_edited_one_is_kept(cli):
    cli(*CLASSIFY, "--output=out/labels.csv")
    cli(*CLASSIFY, "--output=out/labels.csv", "--top_k=2")
    assert list(contents("out")) == [Path("out/labels.csv")]
    for number in (1, 2):
        edited = Path("out/labels.csv").read_text().replace(",a,", f",mine {number},")
        Path("out/labels.csv").write_text(edited)
        assert (
            f"has been edited, and is kept as out/labels.{number}.csv" in cli(*CLASSIFY, "--output=out/labels.csv").err
        )
        assert Path(f"out/labels.{number}.csv").read_text() == edited
    assert "mine" not in Path("out/labels.csv").read_text()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ([*CLASSIFY, "--output=out/mine.csv"], "mine.csv"),
        ([*CLASSIFY, "--review=out/index.html"], "index.html"),
        ([*CLASSIFY, "--save=out/weights.pt"], "weights.pt"),
        (["score", *CLASSIFY[1:], "--output=out"], "score.json"),
        (["export", *CLASSIFY[2:], "--format=pt2", "--output=out"], "model.json"),
        (["evaluate", "digits", *PLAIN, "--shots=1", "--episodes=2", "--output=out"], "table.tex"),
        (["report", ROOT / "tests/fixtures/format_2/run", "--output=out/paper.html"], "paper.html"),
    ],
    ids=["table", "page", "classifier", "score", "export", "evaluate", "report"],
)
def test_a_file_that_is_not_ours_is_kept(cli, command, name):
    path = samples.write(Path("out", name), b"a week's work")
    kept = path.with_suffix(f".1{path.suffix}")
    assert f"is kept as {kept}" in cli(*command).err
    assert kept.read_bytes() == b"a week's work" != path.read_bytes()


def test_a_classifier_with_examples_that_the_new_one_lacks_is_kept(cli):
    samples.photos(Path("more"), [*NAMES, "d"], 1, seed=2)
    cli(*CLASSIFY, "--save=m.pt")
    cli("classify", "--model=m.pt", "--add=more", "--save=m.pt")
    assert not Path("m.1.pt").exists()
    assert "is kept as m.1.pt" in cli(*CLASSIFY, "--save=m.pt").err
    assert (len(examples_of("m.pt")), len(examples_of("m.1.pt"))) == (12, 16)
    paths = sorted(Path("photos").rglob("*.png"))
    FewShotClassifier(encoder="identity", image_size=8).fit(paths, [path.parent.name for path in paths]).save("m.pt")
    assert len(examples_of("m.2.pt")) == 12


def test_a_target_among_other_results_is_refused_before_any_work(cli, refused):
    shutil.copytree(ROOT / "tests/fixtures/format_2/run", "run")
    samples.write(Path("sweep/sweep.json"), json.dumps({"trials": []}).encode())
    before = contents(".")
    for command in (
        ["report", "run", "--output=run/results.json"],
        ["evaluate", "digits", *PLAIN, "--output=sweep"],
        ["evaluate", "digits", "--model=run", "--output=run/report_files"],
        [*CLASSIFY, "--output=run/metrics.csv"],
        [*CLASSIFY, "--sort=sweep/trials"],
        ["score", *CLASSIFY[1:], "--output=run"],
        ["run", *CLASSIFICATION, "--run_dir=sweep/trials/mine"],
        ["sweep", "rank", "--run_dir=run"],
    ):
        assert re.search("results of the|belongs to that|holds a run", refused(*command))
    assert contents(".") == before


def test_a_folder_with_a_different_sorting_is_refused(cli, refused):
    cli(*CLASSIFY, "--sort=sorted")
    samples.photos(Path("swapped"), ["b", "a", "c"], 4)
    before, other = contents("sorted"), ["classify", "photos", "--support=swapped", *PLAIN, "--sort=sorted"]
    assert "another classifier's sorting" in refused(*other, "--save=m.pt")
    Path("sorted/.hypmetric").unlink()  # A sorting of format 2 has no record.
    assert "a different sorting" in refused(*other, "--save=m.pt")
    assert (contents("sorted"), Path("m.pt").exists()) == (before, False)


def test_sorting_again_leaves_a_photo_where_a_person_moved_it(cli):
    cli(*CLASSIFY, "--sort=sorted")
    Path("sorted/mine").mkdir()
    next(iter(contents("sorted"))).rename("sorted/mine/moved.png")
    before = contents("sorted")
    cli(*CLASSIFY, "--sort=sorted")
    assert contents("sorted") == before


def test_two_writers_at_once_lose_nothing():
    def sort(name):
        paths = [samples.write(Path(f"{name}/{n}/frame.png"), f"{name} {n}".encode()) for n in range(40)]
        photos = [LabelledPhoto(path, photo_key(path), ranking=[(0, 1.0)], needs_review=False) for path in paths]
        Sorting(Path("sorted"), photos, ["a"]).carry_out(False, [name])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(sort, ["one", "two"]))
        list(pool.map(lambda number: write_output(Path(f"out/{number}.csv"), "first"), range(20)))
        list(pool.map(lambda number: write_output(Path(f"out/{number}.csv"), "second"), range(20)))
    assert len(set(contents("sorted").values())) == len(contents("sorted")) == 80
    assert list(contents("out").values()) == [b"second"] * 20


def test_links_permissions_and_long_names_survive(cli):
    cli(*CLASSIFY, "--output=private/labels.csv")
    Path("private/labels.csv").chmod(0o600)
    Path("link.csv").symlink_to("private/labels.csv")
    cli(*CLASSIFY, "--output=link.csv", "--top_k=2")
    assert (Path("link.csv").is_symlink(), stat.S_IMODE(Path("link.csv").stat().st_mode)) == (True, 0o600)
    os.link("private/labels.csv", "hard.csv")
    cli(*CLASSIFY, "--output=link.csv", "--top_k=3")
    assert ["label_3" in rows(Path(name).read_text())[0] for name in ("link.csv", "hard.csv")] == [True, False]

    long = "é" * 125
    Path("photos/a/1.png").rename(f"photos/a/{long}.png")
    Path("photos/a/2.png").rename(samples.write(Path(f"photos/more/{long}.png"), b""))
    samples.write(Path(f"out/{long}.csv"), b"mine")
    cli(*CLASSIFY, f"--output=out/{long}.csv", "--sort=sorted")
    assert (len(contents("sorted")), len(contents("out")), b"mine" in contents("out").values()) == (6, 2, True)


def test_our_stale_files_go_and_others_stay(cli):
    command = [*PLAIN, "--shots=1", "--ways=2", "--queries=1", "--episodes=2", "--output=out"]
    cli("evaluate", "examples", "photos", *command)
    samples.write(Path("out/report_files/notes.txt"), b"mine")
    cli("evaluate", "examples", *command)
    left = {path.stem for path in contents("out/report_files")}
    assert left == {"data_1", "data_1_cost", "leaders", "race_1", "race_1_margins", "notes"}


def test_the_estimator_does_not_save_over_a_checkpoint():
    shutil.copytree(ROOT / "tests/fixtures/format_2/run", "run")
    with pytest.raises(InputError, match="results of the run"):
        FewShotClassifier().fit([[0.0], [1.0]], [0, 1]).save("run/checkpoints/best.ckpt")


def unpacked(path):
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.mark.slow
def test_shared_files_hold_no_path_of_the_machine(cli, tmp_path):
    samples.write(Path("photos/a/broken.jpg"), b"no")
    samples.write(Path("photos/b/wrong.png"), samples.png(samples.pictures(1, 1, seed=5)[0][0]))
    cli(
        "classify",
        tmp_path / "photos",
        f"--support={tmp_path}/examples",
        *PLAIN,
        "--save=out/m.pt",
        "--review=out/r.html",
    )
    cli("score", tmp_path / "photos", "--model=out/m.pt", "--output=out")
    cli("export", "out/m.pt", "--output=out")
    run = ["folder", "--data.root=examples", "--encoder.name=identity", "--encoder.size=8", "--model.controls=[cosine]"]
    cli("run", *run, *QUICK, "--run_dir=run")
    cli("report", "run", "--output=out/run.html")
    cli("evaluate", "photos", "--model=run", "--shots=1", "--ways=2", "--queries=1", "--episodes=2", "--output=out")
    cli("classify", "--model=run", "--save=out/head.pt")
    for path in contents("out"):
        assert not [place for place in (tmp_path, ROOT, Path(torch.__file__).parent) if bytes(place) in unpacked(path)]
    assert json.loads(Path("out/score.json").read_text())["wrong"][0]["path"] == "../photos/b/wrong.png"


def test_a_page_embeds_only_the_examples_that_it_shows_and_moves_with_its_project(cli):
    samples.photos(Path("project/examples"), NAMES, 10)
    cli("classify", "--support=project/examples", *PLAIN, "--save=project/m.pt")
    Path("project").rename("moved")
    cli("classify", "--model=moved/m.pt", "photos/a/1.png", "--review=one.html")
    page = Path("one.html").read_text()
    assert (page.count("data:image/jpeg"), page.count("moved/examples/")) == (1 + 3, 3)


def test_paths_in_text_become_relative_and_the_rest_stays(tmp_path):
    kept = "https://host/a/b, and/or 1/2 of facebook/dinov2-small"
    text = f"Cannot read {tmp_path}/photos/a.png ('{tmp_path}/out/b'): {kept}"
    assert with_relative_paths({"a": [text]}, Path("out")) == {"a": [f"Cannot read ../photos/a.png ('b'): {kept}"]}
