"""How long a person waits for ``hypmetric label`` on 20,000 encoded photos, and how much memory its process takes.

The photos are tiny stand-ins, and the cache is filled with generated features of the default encoder's width.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import requests
import torch
from PIL import Image

from benchmarks.timing import empty_cache, milliseconds
from hypmetric.encoders.join_names import PHOTO_ENCODER, PHOTO_FIT
from hypmetric.encoders.photo_cache import CachedPhoto, PhotoCache
from hypmetric.encoders.request import encoder_request
from hypmetric.images.identity import both_keys

PHOTOS, CLASSES, ROUNDS = 20_000, 20, 8


def _encoded_photos(folder: Path) -> dict[str, str]:
    """Write the photos, put their features and those of their closer views in the cache, and return their classes."""
    encoder = encoder_request(PHOTO_ENCODER, {"fit": PHOTO_FIT}).build()
    cache, centres, classes = PhotoCache(encoder, torch.device("cpu")), 0.3 * torch.randn(CLASSES, encoder.dim), {}
    folder.mkdir()
    for start in range(0, PHOTOS, 1000):
        rows = {}
        for number in range(start, start + 1000):
            Image.new("RGB", (8, 8), number).save(path := folder / f"{number}.png")
            key, content = both_keys(path)
            classes[key] = f"class {number % CLASSES}"
            for name in (content, f"closer of {content}"):
                rows[name] = CachedPhoto(centres[number % CLASSES] + torch.randn(encoder.dim), [])
        cache.write(rows)
    return classes


class Page:
    """Makes the requests that the page makes."""

    def __init__(self, address: str) -> None:
        self.address, self.web, self.version = address, requests.Session(), 0
        self.web.trust_env = False  # A proxy has no business with this machine's own address.

    def get(self, name: str) -> Any:
        return self.web.get(self.address + name).json()

    def label(self, key: str, name: str) -> None:
        decision = {"version": self.version, "labels": [[key, name]]}
        self.version = self.web.post(f"{self.address}act/label", json=decision).json()["version"]

    def wait_for_guesses(self) -> None:
        while (status := self.get("status"))["waiting"] or status["fitting"]:
            if status["error"]:
                raise RuntimeError(status["error"])
            time.sleep(0.5)
        self.get("photos")


def measure(device: torch.device) -> Iterator[str]:
    """Label some batches without a pause, so that the classifier is being fitted during nearly every request."""
    with empty_cache() as folder:
        classes = _encoded_photos(folder / "many")
        command = [sys.executable, "-m", "hypmetric", "label", str(folder / "many"), "--no-open", f"--device={device}"]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        try:
            assert server.stdout is not None
            page, decisions, suggestions, queue = Page(server.stdout.readline().strip()), [], [], list[str]()
            page.wait_for_guesses()
            for _ in range(ROUNDS):
                suggestions.append(milliseconds(lambda: queue.extend(page.get("queue"))))
                while queue:
                    decisions.append(milliseconds(lambda: page.label(key := queue.pop(), classes[key])))
                    time.sleep(0.2)
            page.wait_for_guesses()
            page.label(key := page.get("queue")[0], classes[key])
            guesses = milliseconds(page.wait_for_guesses)
        finally:
            server.kill()
        peak = os.wait4(server.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    for work, times in (
        ("a decision is stored", decisions),
        ("new suggestions", suggestions),
        ("new guesses", [guesses]),
    ):
        yield f"{f'label, {PHOTOS:,} photos: {work}':<66}{median(times):10.1f} ms, at most {max(times):.1f}"
    yield f"{'the peak memory of its process':<66}{peak / 1e9:10.2f} GB"
