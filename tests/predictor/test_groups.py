"""Estimates and splits that hold out whole stations, cameras and sittings."""

import re
from pathlib import Path

import numpy as np
import pytest
import samples
from conftest import PLAIN, rows
from PIL import ExifTags, Image

from hypmetric import ClassificationData, FewShotClassifier, InputError, LabellingSession
from hypmetric.predictor.messages import estimate
from hypmetric.splits import folds

SPECIES = ["deer", "fox", "hare"]


def stations(random, centres, count, each=4):
    """Features in which every class looks different at every station, with their labels and stations."""
    groups, labels = np.divmod(np.arange(count * len(centres)).repeat(each), len(centres))
    looks = 2.2 * random.uniform(0.5, 1.5, (count, 1, 1)) * random.normal(size=(count, *centres.shape))
    return centres[labels] + looks[groups, labels] + 1.5 * random.normal(size=(len(labels), 64)), labels, groups


def test_the_interval_holds_the_accuracy_at_unseen_stations_and_mere_agreement_does_not():
    held = {True: [], False: []}
    for seed in range(20):
        random = np.random.default_rng(seed)
        centres = 2 + random.normal(size=(3, 64))
        (x, y, groups), (new, truth, _) = stations(random, centres, 4 + seed % 5, 3), stations(random, centres, 50)
        for grouped, hits in list(held.items())[: 2 if seed < 6 else 1]:
            classifier = FewShotClassifier(train_generator=False).fit(x, y, groups=groups if grouped else None)
            low, high = classifier.agreement_interval_
            hits.append(low <= classifier.score(new, truth) <= high and high - low < 0.75)
            figures = classifier.estimated_accuracy_, classifier.estimated_interval_
            assert figures == ((classifier.agreement_, (low, high)) if grouped else (None, None))
            assert classifier.estimated_groups_ == grouped * (4 + seed % 5)
    assert np.mean(held[True]) >= 0.9
    assert np.mean(held[False]) <= 0.5
    with pytest.raises(InputError, match="3 groups"):
        FewShotClassifier().fit(x, y, groups=[1, 2, 3])


def write_traps(layout, places=4, exif=None):
    """Each species has one look at each station, and its looks have nothing in common. Return the files' details."""
    images, looks = samples.pictures(places * len(SPECIES), 3, size=16)
    details = []
    for number, (pixels, look) in enumerate(zip(images, looks, strict=True)):
        station, species = "ABCDEF"[look // len(SPECIES)], SPECIES[look % len(SPECIES)]
        path, tags = Path("traps", layout.format(station=station, species=species), f"{number}.png"), Image.Exif()
        if exif:
            camera, time = exif(look // len(SPECIES), number)
            tags[ExifTags.Base.Model] = camera
            tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, exif=tags.tobytes())
        details.append((path, species, station))
    return details


def by_camera(station, number):
    return f"camera {station}", f"2025:04:01 10:{number:02}:00"


def by_sitting(station, number):
    return "one camera", f"2025:04:01 {2 * station:02}:{number:02}:00"


def as_table():
    lines = (",".join(map(str, detail)) for detail in write_traps("all"))
    Path("traps.csv").write_text("\n".join(["path,label,Site", *lines]))


WAYS = {
    "first level": (lambda: write_traps("{station}/{species}"), "traps", {"group_level": 1}, "groups"),
    "last level": (lambda: write_traps("{species}/{station}"), "traps", {"group_level": 2}, "groups"),
    "column": (as_table, "traps.csv", {"group_column": "site"}, "groups"),
    "cameras": (lambda: write_traps("{species}", exif=by_camera), "traps", {}, "cameras"),
    "sittings": (lambda: write_traps("{species}", exif=by_sitting), "traps", {}, "sittings"),
}


@pytest.mark.parametrize("way", WAYS)
def test_groups_are_held_out_whole_by_the_estimate_and_by_a_cut(cli, way):
    write, root, settings, kind = WAYS[way]
    write()
    flags = [f"--{name}={value}" for name, value in settings.items()]
    outcome = cli("classify", "traps", f"--support={root}", *PLAIN, *flags, "--save=m.pt")
    assert {row["label"] for row in rows(outcome.out)} == set(SPECIES)
    assert float(re.search(rf"Estimated accuracy on new {kind}: ([\d.]+)%", outcome.err)[1]) < 75
    assert f"Each of 4 {kind} was held out whole" in outcome.err
    assert b"camera " not in Path("m.pt").read_bytes()
    samples.write(Path("more/fox/1.png"), samples.png(samples.pictures(1, 1, seed=5)[0][0]))
    assert f"on new {kind}" in cli("classify", "--model=m.pt", "--add=more", "--save=m.pt").err

    splits = ClassificationData(root, **settings).splits
    at = [{int(Path(splits.corpus.name(row)).stem) // 9 for row in some} for some in splits.rows.values()]
    assert sorted(station for some in at for station in some) == [0, 1, 2, 3]


@pytest.mark.parametrize("exif", [None, lambda *_: ("x", "0000:00:00 00:00:00"), lambda _, n: by_sitting(0, n)])
def test_with_no_groups_the_figure_is_called_agreement(cli, exif):
    write_traps("{species}", exif=exif)
    said = cli("classify", "traps", "--support=traps", *PLAIN).err
    assert float(re.search(r"Agreement among your examples: ([\d.]+)%", said)[1]) > 95
    assert "`hypmetric score`, or the audit" in said
    assert "Estimated accuracy" not in said


def test_repeated_class_names_stop_and_each_advice_works(cli, refused):
    write_traps("{station}/{species}", places=2)
    command = ["classify", "traps", "--support=traps", *PLAIN]
    advice = re.findall(r"--group_level \d", refused(*command))
    labels = [{row["label"] for row in rows(cli(*command, *flag.split()).out)} for flag in advice]
    assert labels == [set(SPECIES), {"A", "B"}, {f"{place}/{name}" for place in "AB" for name in SPECIES}]
    assert "--group_level 3 is deeper than the folders" in refused(*command, "--group_level=3")
    assert "is deeper than the folders" in refused("classify", "traps", "--support=traps/A", "--group_level=1")
    assert "has a column 'site'" in refused(*command, "--group_level=0", "--group_column=site")


@pytest.mark.parametrize(("ungrouped", "reason"), [(24, "too few classes"), (36, "most of them")])
def test_the_reason_for_unused_groups_counts_all_examples(monkeypatch, ungrouped, reason):
    monkeypatch.setattr(folds, "MOST_HELD_OUT", 6)  # As in a large set, of which only a part is held out.
    random = np.random.default_rng(0)
    x, y, _ = stations(random, random.normal(size=(3, 64)), 5)
    groups = [""] * ungrouped + ["one station"] * (len(y) - ungrouped)
    assert reason in estimate(FewShotClassifier(train_generator=False).fit(x, y, groups=groups)._predictor)


def test_one_station_gives_neither_an_estimate_nor_a_test_split(cli):
    write_traps("{station}/{species}", places=1)
    said = cli("classify", "traps", "--support=traps", *PLAIN, "--group_level=1").err
    assert "Agreement among your examples" in said
    assert "too few classes have examples in two groups" in said
    with pytest.raises(InputError, match="examples in two groups"):
        _ = ClassificationData("traps", group_level=1).splits


def test_a_class_at_only_two_stations_is_always_covered():
    random = np.random.default_rng(0)
    x, y, groups = stations(random, 2 + random.normal(size=(3, 64)), 12, 2)
    for seed in range(8):
        homes = np.random.default_rng(seed).permutation(12)
        kept = (y == 0) | ((y == 1) & np.isin(groups, homes[:2])) | ((y == 2) & np.isin(groups, homes[2:4]))
        fitted = FewShotClassifier(train_generator=False, random_state=seed).fit(x[kept], y[kept], groups=groups[kept])
        assert fitted.estimated_classes_.tolist() == [0, 1, 2]


def test_examples_with_no_group_are_no_groups():
    random = np.random.default_rng(0)
    x, y, groups = stations(random, 2 + random.normal(size=(3, 64)), 5)
    for known, count in ((3, 3), (2, 0)):
        given = [(group, "May") if group < known else None for group in groups.tolist()]
        assert FewShotClassifier(train_generator=False).fit(x, y, groups=given).estimated_groups_ == count


def test_a_project_keeps_the_groups_of_its_examples(cli):
    write_traps("{station}/{species}")
    session = LabellingSession("traps", support="traps", group_level=1, encoder="identity", image_size=8)
    for source in (["--support=traps.labels", *PLAIN], [f"--model={session.export('classifier')}"]):
        assert "Each of 4 groups was held out whole" in cli("classify", "traps", *source).err


def test_sittings_that_would_make_a_poor_split_give_way():
    write_traps("{species}", places=6, exif=lambda station, number: by_sitting(number % 3 + station == 0, number))
    splits = ClassificationData("traps", test_fraction=0.3).splits
    assert len(splits.rows["test"]) >= 12
    assert "The test split shares its cameras and sittings with training" in " ".join(splits.corpus.found.notes)


def test_a_sorting_with_unsure_photos_of_every_class_is_a_set_of_examples(cli):
    samples.photos(Path("sorted"), [*SPECIES, *(f"_unsure/{name}" for name in SPECIES)], 2)
    write_traps("{station}/{species}")
    for flags in ([], ["--support=traps", "--group_level=1"]):
        assert {row["label"] for row in rows(cli("classify", "traps", "--support=sorted", *PLAIN, *flags).out)} <= {
            *SPECIES
        }
