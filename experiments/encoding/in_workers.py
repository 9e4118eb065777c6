"""Filling the feature cache from several workers. They share the work through the cache alone."""

import json
import math
import secrets
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hypmetric.datamodules.corpus import Corpus
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.feature_cache import CachedFeatures, Extraction
from hypmetric.files.storage import cache_entry, write_json
from hypmetric.launching.inside import End
from hypmetric.launching.jobs import Jobs
from hypmetric.runtime.console import Status, log, showing_status
from hypmetric.runtime.devices import choose_device
from hypmetric.runtime.process import find_modules_here

ENTRY = "entry.json"
LISTING_SECONDS = 60  # For so long, NFS may hide the files that a worker has made.
STEPS = 20  # Where the progress goes to a log, it has so many lines.


class Made(NamedTuple):
    """Features, and the arithmetic that they were made in."""

    features: CachedFeatures
    precision: str


class Order(NamedTuple):
    """What each worker is to encode. ``encoder`` is in its stored form."""

    corpus: Corpus
    encoder: dict[str, Any]
    device: str
    folder: Path


def _work(order: Order, job: str) -> None:
    """Encode until all the images are in the cache.

    Which entry they go into depends on the device, which the command may lack. So the first worker tells it.
    """
    if order.encoder["spec"]["library"] == "own":
        find_modules_here()
    encoder = Encoder.from_stored(order.encoder, trust_code=True)  # The command has opened it already.
    device = choose_device(order.device)
    extraction = Extraction(order.corpus, encoder, device, None)
    if not (order.folder / ENTRY).exists():
        write_json(order.folder / ENTRY, [extraction.features.shards.folder.name, encoder.precision_on(device)])
    extraction.fill()


def _images_alone(corpus: Corpus) -> Corpus:
    """Return a copy without what only the splits need, which is most of its size."""
    light = corpus.copy()
    light.found = replace(light.found, collections=[], looks=[], group_keys=[], groups=[])
    return light


def _status(made: Made | None, waiting: int) -> Status:
    queued = f" Workers in the queue: {waiting}." if waiting else ""
    if made is None:
        return Status(f"Starting the workers.{queued}", 0, 1)
    total = len(made.features.shards.distinct)
    done = total - len(made.features.shards.lacking())
    return Status(f"{100 // STEPS * (STEPS * done // total)}% of {total:,} images are encoded.{queued}", done, total)


def _follow(jobs: Jobs, entry: Path, open_entry: Callable[[str], CachedFeatures]) -> Made:
    """Wait until the cache has every image. The others take over from a worker that ends early."""
    made, finished_at = None, -math.inf
    with showing_status() as show:
        while True:
            for job, end, _ in jobs.poll():
                if end is End.FINISHED:
                    finished_at = time.monotonic()
                elif end is not End.REFUSED:
                    log.warning("The worker %s has ended early. Its log is %s.", job, jobs.log_of(job))
            if made is None and entry.exists():
                key, precision = json.loads(entry.read_bytes())
                made = Made(open_entry(key), precision)
            if made is not None:
                made.features.shards.refresh()
            show(_status(made, jobs.waiting))
            if made is not None and not len(made.features.shards.lacking()):
                return made
            if time.monotonic() > finished_at + LISTING_SECONDS:
                jobs.require_live()


def encode_in_workers(corpus: Corpus, encoder: Encoder, device: str, jobs: Jobs, workers: int) -> Made:
    """Return the features of the corpus, once the workers have put them all into the cache."""
    folder = cache_entry("jobs", secrets.token_hex(4), f"the logs of encoding {corpus.root}")
    order = Order(_images_alone(corpus), encoder.stored(), device, folder.absolute())

    def open_entry(key: str) -> CachedFeatures:
        return CachedFeatures(cache_entry("features", key), corpus.keys(np.arange(len(corpus))), encoder.dim)

    with jobs:
        jobs.start(folder, partial(_work, order), workers)
        made = _follow(jobs, folder / ENTRY, open_entry)
        jobs.wind_down()
    shutil.rmtree(folder, ignore_errors=True)  # The logs are of use only after a failure.
    return made
