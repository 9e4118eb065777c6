"""Sweeps in several workers, and encoding sets that are large or that grow. Each runs the real command."""

import csv
import io
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from benchmarks.timing import Line, empty_cache

TRIAL_SECONDS = 5  # No trial is shorter.
CLASSES, SIDE = 100, 16
ENCODER = ["--encoder=resnet18.a1_in1k", "--size=32", "--output=features.parquet"]
DIGITS = ["digits", "--analysis=false", "--trainer.accelerator=cpu"]


class Finished(NamedTuple):
    """A command's seconds, its process's peak resident memory, and its messages."""

    seconds: float
    gigabytes: float
    said: str


def hypmetric(*arguments: str, one_core: bool = False, threads: int | None = None) -> Finished:
    """Run the command in the working folder."""
    variables = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as said:
        command = [sys.executable, "-m", "hypmetric", *arguments]
        process = subprocess.Popen(command, env=variables, stdout=said, stderr=said)
        if one_core and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(process.pid, [min(os.sched_getaffinity(0))])
        _, status, usage = os.wait4(process.pid, 0)
        said.seek(0)
        if status:
            raise RuntimeError(said.read())
        gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        return Finished(time.perf_counter() - started, gigabytes, said.read())


def _seconds_of(run: Path) -> float:
    return float(sum(json.loads((run / "results.json").read_text())["timings"].values()))


def _epochs_for_a_trial() -> int:
    """Return how many epochs make a trial long enough on this machine. The second run finds its controls tuned."""
    with empty_cache():
        for folder in ("first", "second"):
            hypmetric("run", *DIGITS, "--trainer.max_epochs=20", "--model.rank=1", f"--run_dir={folder}", threads=1)
    return math.ceil(20 * 1.3 * TRIAL_SECONDS / _seconds_of(Path("second")))  # With a margin for the machine's moods.


def _summary(sweep: str) -> list[list[str]]:
    return list(csv.reader(Path(sweep, "summary.csv").read_text(encoding="utf-8").splitlines()))


def sweep(device: torch.device) -> Iterator[object]:
    """Time 24 trials in two workers, and in one process on one core. Each starts with an empty cache, on the CPU."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        command = ["run", *DIGITS, f"--trainer.max_epochs={_epochs_for_a_trial()}", "${args}"]
        parameters = {"model.rank": {"values": list(range(1, 9))}, "seed_everything": {"values": [0, 1, 2]}}
        Path("grid.yaml").write_text(json.dumps({"method": "grid", "command": command, "parameters": parameters}))
        with empty_cache():
            one = hypmetric("sweep", "grid.yaml", "--run_dir=one", one_core=True, threads=1)
        with empty_cache():
            two = hypmetric("sweep", "grid.yaml", "--run_dir=two", "--workers=2", threads=1)
        trials = sorted(map(_seconds_of, Path("one/trials").iterdir()))
        yield Line(f"{len(trials)} trials, two workers / one process on one core", two.seconds, one.seconds, "s")
        same = "the same" if _summary("one") == _summary("two") else "DIFFERENT"
        lengths = f"trials of {trials[0]:.1f} to {trials[-1]:.1f} s"
        yield f"  {two.seconds / one.seconds:.2f} of the time, with {lengths}. summary.csv is {same}."


def add_images(folder: Path, first: int, stop: int) -> None:
    """Write the images with these numbers into class folders. Each is noise of its own."""
    random = np.random.default_rng(first)
    for number in range(CLASSES):
        (folder / f"kind {number}").mkdir(parents=True, exist_ok=True)
    for number in range(first, stop):
        file = io.BytesIO()
        Image.fromarray(random.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)).save(file, "PNG", compress_level=0)
        (folder / f"kind {number % CLASSES}" / f"{number}.png").write_bytes(file.getvalue())


def growing(device: torch.device, images: int = 20_000) -> Iterator[object]:
    """Time ``encode`` after a hundredth more images have been added, and count those that it encodes."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), empty_cache():
        command = ["encode", "photos", *ENCODER, f"--device={device}"]
        add_images(Path("photos"), 0, images)
        first = hypmetric(*command)
        add_images(Path("photos"), images, images + images // 100)
        again = hypmetric(*command)
    yield Line(f"encode after adding 1% to {images:,} images / the first time", again.seconds, first.seconds, "s")
    yield f"  It encodes {re.findall(r'Encoding ([0-9,]+) images', again.said)[0]} images."


def leave_on_disk(folder: Path) -> None:
    """Drop the files from the system's memory, where a small set would otherwise stay and a large one might not."""
    if hasattr(os, "posix_fadvise"):
        os.sync()
        for path in folder.glob("*/*"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def encoding_times(images: int) -> Iterator[str]:
    """Report the seconds and the peak memory of encoding ``photos``, from an empty cache and then from a full one."""
    leave_on_disk(Path("photos"))
    with empty_cache():
        for name in (f"encode, {images:,} images of {SIDE} px", "  and again"):
            seconds, gigabytes, _ = hypmetric("encode", "photos", *ENCODER, "--device=cpu")
            yield f"{name:<52}{seconds:8.1f} s{gigabytes:7.2f} GB"


def large_sets(sizes: tuple[int, ...] = (100_000, 1_000_000)) -> Iterator[str]:
    """Time sets of these sizes."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for before, images in zip((0, *sizes), sizes, strict=False):
            add_images(Path("photos"), before, images)
            yield from encoding_times(images)
