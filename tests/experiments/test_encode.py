"""`hypmetric encode`, and that its files stand for their images."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import samples
from conftest import EPISODES, FEW, FIXTURES, PLAIN, QUICK, figures_of, results_of, table_of
from lightning import Trainer
from PIL import ExifTags, Image

import hypmetric

OWN = ["folder", *QUICK, "--model.controls=[cosine]"]
SHAPE = ["--ways=2", "--shots=1", "--queries=2", "--episodes=6"]


def assert_same_results(one, other):
    figures = [figures_of(folder) for folder in (one, other)]
    for some in figures:
        del some["data"]["root"], some["data"]["layout"]
    assert figures[0] == figures[1]


def scores(folder):
    return [
        {key: cell for key, cell in row.items() if key not in ("dataset", "tuned_on", "ms_per_episode")}
        for row in table_of(f"{folder}/table.csv")
    ]


def columns_of(path):
    return dict(np.load(path)) if path.endswith("npz") else pq.read_table(path).to_pydict()


@pytest.mark.parametrize("output", ["out.parquet", "out.npz"])
def test_the_file_has_each_images_path_label_split_and_features(cli, output):
    samples.photos(Path("photos/train"), ["=cat", "猫"], 3)
    samples.photos(Path("photos/test"), ["=cat", "猫"], 1, seed=1)
    samples.write(Path("photos/train/猫/broken.png"), b"no image")
    outcome = cli("encode", Path("photos").absolute(), *PLAIN, "--output", output)
    assert ("broken.png" in outcome.err, "1 unreadable" in outcome.out) == (True, True)
    columns = columns_of(output)
    assert len(columns["path"]) == 8
    for path, label, split, features in zip(*map(columns.get, ("path", "label", "split", "features")), strict=True):
        assert path.split("/")[:2] == [split, label]
        pixels = (np.asarray(Image.open(f"photos/{path}")) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        assert np.allclose(features, pixels.transpose(2, 0, 1).ravel(), atol=1e-5)
    text = (
        str(columns["hypmetric"]) if "hypmetric" in columns else pq.read_schema(output).metadata[b"hypmetric"].decode()
    )
    description = json.loads(text)
    assert (description["encoder"]["name"], description["encoder"]["preprocessing"]["size"]) == ("identity", 8)
    assert "photos/train/猫/broken.png" in description["unreadable"][0]
    assert str(Path.cwd()) not in text


@pytest.mark.parametrize("output", ["out.parquet", "out.npz"])
def test_a_run_on_the_file_is_the_run_on_the_images_with_groups_copies_and_a_joined_encoder(cli, tiny_resnet, output):
    manifest, name = samples.untidy_stations(Path("photos")), "resnet18.a1_in1k[out, 3=0.5]"
    cli("encode", manifest, "--group_column=site", "--encoder", name, "--size=32", "--output", output)
    tuned = ["folder", "--analysis=false", "--trainer.max_epochs=1", "--model.controls=[cosine]"]
    encoder = [f"--encoder.name={name}", "--encoder.size=32"]
    cli("run", *tuned, f"--data.root={manifest}", "--group_column=site", *encoder, "--run_dir=images")
    cli("run", *tuned, f"--data.root={output}", "--analysis=true", "--run_dir=file")
    assert any("whole groups" in note for note in results_of("file")["notes"])
    assert_same_results("images", "file")
    cli("test", "--ckpt_path=images", f"--data.root={output}", "--data.group_column=null", "--run_dir=crossed")
    assert results_of("crossed")["heads"] == results_of("images")["heads"]


def test_cameras_and_a_class_tree_come_back(cli):
    for number, (path, name, station) in enumerate(samples.station_photos(Path("stations"), range(6), 3)):
        exif = Image.Exif()
        exif.update({ExifTags.Base.Model: station, ExifTags.Base.DateTimeOriginal: f"2020:01:01 10:{number:02d}:00"})
        place = samples.write(Path("photos", "wild" if name == "fox" else "tame", name, f"{number}.png"), b"")
        Image.open(path).save(place, exif=exif)
    cli("encode", "photos", *PLAIN, "--output=out.parquet")
    for root, flags in (("photos", ["--encoder.name=identity", "--encoder.size=8"]), ("out.parquet", [])):
        cli("run", *OWN, f"--data.root={root}", *flags, f"--run_dir={root} run")
    assert ("whole cameras" in str(results_of("photos run")["notes"]), "levels" in results_of("photos run")) == (
        True,
        True,
    )
    assert_same_results("photos run", "out.parquet run")


def test_a_standard_set_keeps_its_protocol_and_its_encoders_warning(cli, refused, tiny_data, tiny_resnet, monkeypatch):
    monkeypatch.setenv("HYPMETRIC_DATA", str(tiny_data))
    assert "trained on ImageNet's labels" in refused("encode", "mini_imagenet", "--output=out.parquet")
    encoder = ["--encoder=resnet18.a1_in1k", "--size=32"]
    cli("encode", "mini_imagenet", *encoder, "--output=out.parquet")
    assert pc.value_counts(pq.read_table("out.parquet")["split"]).field("counts").to_pylist() == [384, 96, 120]
    episodes = [*OWN, "--task=episodic", *FEW, "--data.queries=2"]
    cli(
        "run",
        *episodes,
        "--data.dataset=mini_imagenet",
        "--encoder.name=resnet18.a1_in1k",
        "--encoder.size=32",
        "--encoder.fit=null",
        "--run_dir=images",
    )
    cli("evaluate", "mini_imagenet", *encoder, *SHAPE, "--output=of images")
    monkeypatch.setenv("HYPMETRIC_DATA", "nowhere")
    cli("run", *episodes, "--data.root=out.parquet", "--run_dir=file")
    cli("evaluate", "out.parquet", *SHAPE, "--output=of file")
    assert_same_results("images", "file")
    assert (results_of("file")["leakage"], scores("of file")) == (True, scores("of images"))
    assert "Set data.dataset to mini_imagenet" in refused("run", "cifar10", "--data.root=out.parquet")


def test_a_runs_encoder_makes_a_file_for_that_run_and_another_encoders_file_is_refused(cli, refused):
    pretraining = ["--encoder.name=lenet", "--pretrain.epochs=1", "--pretrain.steps_per_epoch=2"]
    for seed in (0, 1):
        cli(
            "fit",
            *EPISODES,
            *pretraining,
            "--model.controls=[cosine]",
            f"--pretrain.seed={seed}",
            f"--run_dir=run{seed}",
        )
    cli("encode", "digits", "--model=run0", "--output=out.npz")
    for data in ("digits", "out.npz"):
        cli("evaluate", data, "--model=run0", *SHAPE, f"--output=on {data}")
    assert scores("on digits") == scores("on out.npz")
    assert "other weights or preprocessing" in refused("test", "--ckpt_path=run1", "--data.root=out.npz")
    assert "other weights or preprocessing" in refused("evaluate", "out.npz", "--model=run1", *SHAPE, "--output=no")
    cli("fit", "digits", "--data.root=out.npz", *QUICK, "--run_dir=on features")
    assert "lacks that network" in refused("test", "--ckpt_path=on features", "--data.root=null")
    assert "has no encoder" in refused("encode", "digits", "--model=on features", "--output=no.npz")


@pytest.mark.parametrize("flag", ["--model", "--checkpoint"])
def test_what_the_files_encoder_has_learned_from_stays_out_of_the_test(cli, flag):
    pretraining = ["--encoder.name=lenet", "--encoder.size=8", "--pretrain.epochs=1", "--pretrain.steps_per_epoch=1"]
    cli("fit", *OWN, "--data.root", samples.photos(Path("photos"), ["a", "b"], 20), *pretraining, "--run_dir=run")
    (weights,) = Path("cache/encoders").glob("*/encoder.pt")
    cli("encode", "photos", flag, "run" if flag == "--model" else weights, "--output=out.parquet")
    cli("run", *OWN, "--data.root=out.parquet", "--data.split_seed=1", "--run_dir=file")
    encoder = ["--encoder.name=lenet", f"--encoder.checkpoint={weights}"]
    cli("run", *OWN, "--data.root=photos", *encoder, "--data.split_seed=1", "--run_dir=images")
    assert results_of("file")["data"]["left_out"] == 32
    assert_same_results("images", "file")


def test_a_plain_trainer_takes_the_file_and_its_checkpoint_becomes_a_classifier(cli, tiny_resnet):
    cli(
        "encode",
        samples.photos(Path("photos"), ["a", "b"], 12),
        "--encoder=resnet18.a1_in1k",
        "--size=32",
        "--output=f.npz",
    )
    task = hypmetric.ClassificationTask(controls=["cosine"])
    trainer = Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(task, datamodule=hypmetric.ClassificationData("f.npz"))
    trainer.save_checkpoint("head.ckpt")
    stored = np.load("f.npz")
    assert hypmetric.ClassificationTask.load_from_checkpoint("head.ckpt").encoder.spec.name == "resnet18.a1_in1k"
    assert set(
        hypmetric.FewShotClassifier(model="head.ckpt")
        .fit(stored["features"], stored["label"])
        .predict(stored["features"])
    ) <= {"a", "b"}


@pytest.mark.slow
def test_workers_write_the_same_file_and_encode_nothing_twice(cli, tiny_networks):
    command = [
        "encode",
        samples.photos(Path("photos"), ["a", "b"], 150),
        "--encoder=facebook/dinov2-small",
        "--device=cpu",
    ]
    cli(*command, "--workers=2", "--output=two.parquet")
    assert len(samples.cached_rows()) == 300
    assert "Starting" not in cli(*command, "--workers=2", "--output=again.parquet").err
    assert not list(Path("cache/jobs").iterdir())
    shutil.rmtree("cache")
    cli(*command, "--output=one.parquet")
    assert Path("one.parquet").read_bytes() == Path("two.parquet").read_bytes() == Path("again.parquet").read_bytes()


def test_an_unreadable_image_of_a_standard_set_stops_nothing(cli):
    images, labels = samples.pictures(10, 2, 32)
    names = hypmetric.datamodules.standard.benchmarks.get_benchmark("cifar10").classes
    for split in ("train", "test"):
        samples.folders(Path("copy", split), images, [names[label] for label in labels], "{number}.png")
    Path("copy/train/cat/2.png").write_bytes(b"no image")
    assert "cat/2.png" in cli("encode", "cifar10=copy", *PLAIN, "--output=out.npz").err
    assert sorted(np.load("out.npz")["path"]) == sorted(
        p.relative_to("copy").as_posix() for p in Path("copy").rglob("*.png") if p.stat().st_size > 9
    )


def test_images_with_no_labels(cli, refused):
    folder = samples.photos(Path("roll"), ["2021-01", "2021-02"], 3) / "2021-01"
    (folder / "1.png").rename(folder / os.fsdecode(b"\xff.png"))
    for _ in range(2):  # The second time, the folder holds the output too.
        cli("encode", folder, *PLAIN, "--output", folder / "out.parquet")
    assert columns_of(f"{folder}/out.parquet")["label"] == [""] * 3
    assert "has no labels" in refused("run", *OWN, f"--data.root={folder}/out.parquet")
    assert "not like classes" in refused("encode", "roll", *PLAIN, "--output=all.npz")
    assert "6 images" in cli("encode", "roll", *PLAIN, "--labels=false", "--output=all.npz").out


def test_a_file_that_was_edited_is_other_data_and_is_never_written_over(cli, refused):
    command = ["encode", samples.photos(Path("photos"), ["a", "b", "c"], 12), *PLAIN, "--output=out.parquet"]
    cli(*command)
    table = pq.read_table("out.parquet")
    cli("run", *OWN, "--data.root=out.parquet", "--run_dir=whole")
    pq.write_table(table.filter(pc.field("label") != "c"), "out.parquet")
    assert "have been changed since" in cli("run", *OWN, "--data.root=out.parquet", "--run_dir=part").err
    assert [results_of(folder)["data"]["classes"] for folder in ("whole", "part")] == [3, 2]
    assert "is kept as out.1.parquet" in cli(*command).err
    pq.write_table(table.replace_schema_metadata(), "bare.parquet")  # As pandas saves it.
    cli("run", *OWN, "--data.root=bare.parquet", "--run_dir=bare")
    assert results_of("bare")["data"]["layout"] == "features"
    pq.write_table(table.drop_columns("split"), "less.parquet")
    assert "has lost the column split" in refused("run", *OWN, "--data.root=less.parquet")


@pytest.mark.parametrize("output", ["out.parquet", "out.npz"])
def test_a_damaged_file_gives_no_number(cli, refused, output):
    cli("encode", samples.photos(Path("photos"), ["a", "b"], 12), *PLAIN, "--output", output)
    data = bytearray(Path(output).read_bytes())
    for damaged in (data[:-300], data[:9000] + bytes([data[9000] ^ 1]) + data[9001:]):
        Path(output).write_bytes(damaged)
        assert f"Cannot read {output}" in refused("run", *OWN, f"--data.root={output}")


def test_a_later_format_is_refused(refused):
    columns = dict(np.load(FIXTURES / "features_1/features.npz"))
    np.savez("later.npz", **columns | {"hypmetric": str(columns["hypmetric"]).replace('"format": 1', '"format": 2')})
    assert "has format 2, and this version reads up to 1" in refused("run", *OWN, "--data.root=later.npz")


def test_mistakes(cli, refused):
    samples.photos(Path("photos"), ["a", "b"], 3)
    assert "must end in .parquet or .npz" in refused("encode", "photos", "--output=out.csv")
    assert "no data set, folder or file" in refused("encode", "fotos", "--output=out.npz")
    assert "no published weights" in refused("encode", "photos", "--encoder=conv4", "--output=out.npz")
    assert "brings its own encoder" in refused("encode", "photos", "--model=run", "--size=8", "--output=out.npz")
    assert "--group_level would have no effect" in refused("encode", "digits", "--group_level=1", "--output=out.npz")
    cli("encode", "photos", *PLAIN, "--output=out.npz")
    assert "is one of the inputs" in refused("encode", "out.npz", *PLAIN, "--output=out.npz")
    assert "holds features already" in refused("encode", "out.npz", *PLAIN, "--output=other.npz")
    assert "holds features already" in refused("evaluate", "out.npz", "--encoder=resnet18.a1_in1k", "--output=table")
    assert "Give it to `hypmetric encode`" in refused("run", *OWN, "--data.root=out.npz", "--group_level=1")
