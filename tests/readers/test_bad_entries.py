"""One bad entry never stops a folder, and a file past a limit is refused before it fills the memory."""

import errno
import io
import os
import struct
import sys
import tracemalloc
from pathlib import Path

import filelock
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import samples
import torch
from conftest import PLAIN, rows
from listing import read, write
from PIL import Image

import hypmetric
from hypmetric import FewShotClassifier, InputError
from hypmetric.callbacks import csv_logger
from hypmetric.datamodules.torch_datasets import read_datasets
from hypmetric.images.decoding import load_image, to_rgb
from hypmetric.predictor import export
from hypmetric.readers import locating
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.readers.tables import read_tables
from hypmetric.runtime import limits
from hypmetric.runtime.skipped import Skipped


def test_closed_looping_and_endless_folders_are_named_and_passed_over(cli, monkeypatch):
    samples.photos(Path("d"), ["a", "b"], 2)
    Path("d/closed").mkdir()
    Path("d/a/itself").symlink_to("itself")
    Path("d/a/up").symlink_to("..")
    os.mkfifo("d/a/pipe.png")
    Path("d/deep", *"x" * 200).mkdir(parents=True)
    for level in range(30):  # Two links from each folder to the next make a billion paths.
        Path(f"web/{level}").mkdir(parents=True)
        for name in "lr":
            Path(f"web/{level}/{name}").symlink_to(f"../{level + 1}")
    Path("d/web").symlink_to("../web/0")
    scan = os.scandir

    def closed(path):  # The tests may run as root, to whom every folder is open.
        if str(path).endswith("closed"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scan(path)

    monkeypatch.setattr(os, "scandir", closed)
    outcome = cli("classify", "d", "--support=d", *PLAIN)
    assert [row["label"] for row in rows(outcome.out)] == ["a", "a", "b", "b"]
    assert all(name in outcome.err for name in ("d/closed", "d/a/itself", "d/a/pipe.png", "d/deep/x/x", "d/web/l"))


@pytest.mark.skipif(sys.platform != "linux", reason="the test changes its user as only Linux can")
def test_what_a_user_may_not_open_stops_nothing(tmp_path):
    write(
        dict.fromkeys(f"d/train/{name}/1.png" for name in "ab") | {"d/train/notes/x.txt": "x", "d/train_notes.txt": "x"}
    )
    Path("d/test").mkdir()
    closed = {"d/test": 0o000, "d/train/notes": 0o444, "d/train_notes.txt": 0o000}
    for name, mode in closed.items():
        Path(name).chmod(mode)
    tmp_path.chmod(0o755)
    user = os.geteuid()
    os.setresuid(user or 65534, user or 65534, user)  # Nothing is closed to root.
    try:
        assert [row[1] for row in read("d")] == ["a", "b"]
    finally:
        os.setresuid(user, user, user)
        for name in closed:
            Path(name).chmod(0o755)


def test_the_longest_file_names_are_sorted_and_written(cli):
    samples.photos(Path("d"), ["a", "b"], 1)
    write({f"q/{folder}/{'n' * 251}.png": None for folder in "xy"})
    cli("classify", "q", "--support=d", *PLAIN, "--sort=sorted", f"--output={'t' * 251}.csv")
    assert len(list(Path("sorted").rglob("*.png"))) == len(rows(Path(f"{'t' * 251}.csv").read_text())) == 2


def exif_block(*entries):
    """Entries of a tag, a type, a count and four bytes of value."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


ROTATED = (0x0112, 3, 1, b"\x06\0\0\0")


@pytest.mark.parametrize(
    ("exif", "size"),
    [
        (exif_block(ROTATED, (0x011A, 2, 3, b"72\0\0")), (8, 16)),  # A resolution as text.
        (exif_block(ROTATED, (0x8769, 4, 1, b"\xff\xff\0\0")), (8, 16)),  # More tags, past the end.
        (b"Exif\0\0not a header", (16, 8)),
    ],
)
def test_damaged_exif_costs_no_photo(exif, size):
    Image.new("RGB", (16, 8)).save(file := io.BytesIO(), "JPEG", exif=exif)
    image = load_image(file.getvalue())
    assert image.size == to_rgb(image).size == size


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_is_held_to_our_limit_and_not_to_pillows(monkeypatch, compression):
    pixels = samples.pictures(1, 1, 40)[0][0, :30]
    Image.fromarray(pixels).save("a.tif", compression=compression, tiffinfo={0x0112: 6})
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(load_image(Path("a.tif")), np.rot90(pixels, -1))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_other_images_are_not_held_to_pillows_limit_either(monkeypatch, name):
    Image.new("RGB", (40, 30)).save(name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert load_image(Path(name)).size == (40, 30)


def test_nanosecond_times_need_no_pandas(monkeypatch):
    times = {"at": pa.array([1], pa.timestamp("ns", "UTC")), "for": pa.array([1], pa.duration("ns"))}
    pq.write_table(pa.table({"path": ["a.png"], "label": ["cat"], **times}), "m.parquet")
    monkeypatch.setitem(sys.modules, "pandas", None)
    (table,) = read_tables(Path("m.parquet"), LayoutFlags(), Skipped())
    assert (table.columns["at"], table.columns["for"]) == (["1970-01-01 00:00:00.000000001"], ["1"])


@pytest.mark.parametrize("checksums", [False, True])
def test_finding_namesakes_takes_work_in_proportion_to_their_number(monkeypatch, checksums):
    files = {f"d/clip{number}/frames/frame.png": b"%d" % number for number in range(200)}
    write(files)
    sums = [locating.checksum(locating.both_keys(Path(path))[0]) * checksums for path in files]
    listed = [locating.Listed(f"/old/{path}", "", stated, "") for path, stated in zip(files, sums, strict=True)]
    looks, hashed, alike, both_keys = [], [], locating._Index.alike, locating.both_keys
    monkeypatch.setattr(locating._Index, "alike", lambda *args: looks.extend(found := alike(*args)) or found)
    monkeypatch.setattr(locating, "both_keys", lambda path: hashed.append(path) or both_keys(path))
    assert locating.locate(Path("d"), listed) == list(map(Path, files))
    assert max(len(looks), len(hashed)) <= len(files)


def far_cells(path):
    book = openpyxl.Workbook()
    for row in range(1, 3000):
        book.active.cell(row, 16_384, "x")
    book.save(path)


def sparse(path):
    with Path(path).open("wb") as file:
        file.truncate(limits.TABLE_BYTES + 1)


TOO_LARGE = {
    "large.csv": (sparse, "1,073,741,824 bytes"),
    "wide.csv": (lambda path: write({path: "path,label" + ",x" * 20_000 + "\na.png,b" * 7000}), "134,217,728 cells"),
    "far.xlsx": (far_cells, "1,000,000 cells"),
    "deep.csv": (lambda path: write({path: f"path,label,parents\na.png,b,{'x/' * 65}"}), "64 levels"),
    "ids.csv": (lambda path: write({path: "path,label" + "".join(f"\na.png,{n}" for n in range(101))}), "100 classes"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_file_past_a_limit_is_refused_in_little_memory(monkeypatch, name):
    make, words = TOO_LARGE[name]
    make(name)
    monkeypatch.setattr(limits, "WORKBOOK_CELLS", 10**6)
    monkeypatch.setattr(limits, "CLASSES", 100)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{name} has over {words}"):
            read(name)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_mistakes_in_python_name_their_cause():
    points = np.random.default_rng(0).normal(size=(6, 3))
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    delta = hypmetric.geometry.delta_hyperbolicity
    assert delta(distances) == delta(torch.from_numpy(distances)) > 0
    for labels in ([["a", "b"], ["a"]] * 3, [["a", "b"], ["b", "c"]] * 3):
        with pytest.raises(InputError, match="a list of labels for each example"):
            FewShotClassifier().fit(points, labels)
    image = torch.linspace(0, 255, 48).view(3, 4, 4)
    with pytest.raises(InputError, match="divide it by 255"):
        read_datasets([(image, 0), (image, 1)])
    assert len(read_datasets([(image / 255, 0), (image / 255, 1)])) == 2


def test_a_model_too_large_for_onnx_is_refused_at_once_and_the_advice_works(cli, refused, monkeypatch):
    FewShotClassifier().fit(np.eye(4), [0, 0, 1, 1]).save("m.pt")
    monkeypatch.setattr(export, "LARGEST_ONNX", 10)
    assert "Pass --format pt2" in refused("export", "m.pt")
    assert "model.pt2" in cli("export", "m.pt", "--format", "pt2").out


def test_metrics_that_are_open_elsewhere_wait_in_a_copy(monkeypatch):
    logger, write_text = csv_logger.MetricsFile(Path()), csv_logger.write_text

    def refusing(path, text):
        if path.name == "metrics.csv":
            raise PermissionError(errno.EACCES, "in use", str(path))
        write_text(path, text)

    for step, writer in enumerate((write_text, refusing, write_text)):
        monkeypatch.setattr(csv_logger, "write_text", writer)
        logger.log_metrics({"loss": step}, step)
        logger.write()
        assert list(csv_logger.read_metrics(Path())) == list(range(step + 1))
    assert [path.name for path in Path().glob("*.csv")] == ["metrics.csv"]


def test_a_disk_with_no_locks_is_written_all_the_same(cli, monkeypatch):
    def no_locks(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    samples.photos(Path("d"), ["a", "b"], 1)
    monkeypatch.setattr(filelock.FileLock, "_acquire", no_locks)
    cli("classify", "d", "--support=d", *PLAIN, "--output=out.csv")
    assert len(rows(Path("out.csv").read_text())) == 2
