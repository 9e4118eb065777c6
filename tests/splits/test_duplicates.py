"""No test or estimate rests on a copy of what was learned from, and distinct examples are no copies."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
from conftest import QUICK, results_of
from PIL import Image
from sklearn.datasets import load_digits, make_blobs

from hypmetric import ClassificationData, FewShotClassifier

RUN = ["run", "folder", "--encoder.name=identity", "--encoder.size=8", *QUICK, "--model.controls=[cosine]"]


def write_bursts(scenes, root="bursts"):
    """Five frames of each scene, each shifted and lit a little differently."""
    random = np.random.default_rng(0)
    for number, scene in enumerate(scenes):
        width, height = scene.size
        for frame in range(5):
            left, top = random.integers(max(width // 25, 1), size=2)
            view = np.asarray(scene.crop((left, top, left + 0.95 * width, top + 0.95 * height)))
            pixels = (view * random.uniform(0.9, 1.1) + random.normal(0, 3, view.shape)).clip(0, 255)
            samples.write(Path(f"{root}/{number // 6}/{number}-{frame}.png"), samples.png(pixels.astype(np.uint8)))


def scenes_by_split(data):
    names = {split: map(data.corpus.name, rows) for split, rows in data.splits.rows.items()}
    return [{Path(name).name.partition("-")[0] for name in some} for some in names.values()]


def generated_scenes():
    coarse = np.random.default_rng(1).integers(256, size=(18, 5, 5, 3), dtype=np.uint8)
    return [Image.fromarray(pixels).resize((80, 60), Image.Resampling.BICUBIC) for pixels in coarse]


@pytest.mark.parametrize("real", [False, True], ids=["generated", "birds"])
def test_a_burst_stays_on_one_side_of_our_split(real, request):
    if real:
        species = sorted((request.getfixturevalue("real_data") / "domains/dev/birds").iterdir())[:8]
        scenes = [Image.open(path).convert("RGB") for folder in species for path in sorted(folder.iterdir())[:6]]
    write_bursts(scenes := scenes if real else generated_scenes())
    sides = scenes_by_split(data := ClassificationData("bursts"))
    assert (all(sides), sum(map(len, sides)), data.splits.copies) == (True, len(scenes), 0)
    assert sum(map(len, scenes_by_split(ClassificationData("bursts", keep_copies_together=False)))) > len(scenes)


def test_copies_across_a_given_split_are_counted(cli):
    write_bursts(generated_scenes(), "set/train")
    samples.photos(Path("set/test"), ["0", "1", "2"], 2)
    Path("set/train/0/0-0.png").rename("set/test/0/near.png")
    shutil.copy("set/train/1/6-0.png", "set/test/1/same.png")
    assert "2 of the 8 test examples have a copy" in cli(*RUN, "--data.root=set", "--run_dir=run").out
    assert results_of("run")["data"]["copies_across_splits"] == 2


def test_near_copies_among_features_stay_together():
    random, labels = np.random.default_rng(0), np.arange(150) // 50
    features = random.normal(size=(30, 80)).repeat(5, 0) + random.normal(0, 0.02, (150, 80))
    np.savez("set.npz", features=features, labels=labels)
    assert sum(len(set(rows // 5)) for rows in ClassificationData("set.npz").splits.rows.values()) == 30


def test_look_alikes_are_no_copies():
    classifier = FewShotClassifier().fit(*make_blobs(60, n_features=64, centers=3, random_state=0))
    assert classifier.agreement_ == 1
    images, labels = load_digits(return_X_y=True)
    samples.folders(Path("digits set"), (15 * images[:600]).astype("uint8").reshape(-1, 8, 8), map(str, labels[:600]))
    tested = np.bincount(ClassificationData("digits set").splits.labels("test"))
    assert 10 <= tested.min() <= tested.max() <= 18


def test_parts_under_a_fixed_camera_are_no_copies():
    random, ground = np.random.default_rng(0), np.asarray(generated_scenes()[0], float)
    for number in range(60):
        pixels, (top, left) = ground + random.normal(0, 4, ground.shape), random.integers(50, size=2)
        pixels[top : top + 8, left : left + 8] += (0, 60, -60)[number % 3]
        samples.write(Path(f"line/{number % 3}/{number}.png"), samples.png(pixels.clip(0, 255).astype(np.uint8)))
    assert np.bincount(ClassificationData("line").splits.labels("test"), minlength=3).min() >= 3


def test_a_split_of_one_image_is_scored(cli):
    samples.photos(Path("set/train"), ["a", "b"], 2)
    for split, seed in (("val", 1), ("test", 2)):
        samples.photos(Path("set", split), ["a"], 1, seed)
    cli(*RUN, "--data.root=set", "--run_dir=run")
    assert (results_of("run")["images"], results_of("run")["heads"]["adaptive"]["accuracy"]) == (1, 100)
