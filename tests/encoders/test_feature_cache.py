import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from torch.testing import assert_close

from hypmetric import InputError
from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.settings import DataSettings
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.encoding import Extractor
from hypmetric.encoders.feature_cache import cached_features, entry_folder
from hypmetric.encoders.fingerprint import fingerprint_of
from hypmetric.encoders.photos import PhotoEncoder
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.files.storage import digest, entry_lock

ROWS = np.arange(150)


@pytest.fixture
def setting(tmp_path, monkeypatch):
    """Photos, an encoder, a function that extracts, and the rows that have been decoded."""
    root, decoded, inputs = samples.photos(tmp_path / "photos", ["a", "b", "c"], 50), [], Corpus.inputs
    encoder = build_encoder(EncoderSettings("lenet", 8, pretrained=False))

    @wraps(inputs)  # A worker that is not forked finds the method by its name.
    def counting(self, rows, preprocessing):
        decoded.extend(rows)
        return inputs(self, rows, preprocessing)

    def extract(encoder=encoder, workers=0, corpus=None):
        corpus = corpus or load_corpus(DataSettings("folder", str(root)))
        return cached_features(corpus, encoder, torch.device("cpu"), workers)

    monkeypatch.setattr(Corpus, "inputs", counting)
    return root, encoder, extract, decoded


def test_each_image_is_encoded_once_even_by_two_runs_at_once(setting):
    root, encoder, extract, decoded = setting
    corpus = load_corpus(DataSettings("folder", str(root)))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: extract(corpus=corpus), range(2))
    assert decoded == ROWS.tolist()
    assert torch.equal(first(ROWS), second(ROWS))
    assert_close(first(ROWS), encoder(corpus.inputs(ROWS, encoder.spec.preprocessing)), atol=1e-5, rtol=1e-4)


def test_a_changed_image_encoder_or_preprocessing_gets_fresh_features(setting):
    root, encoder, extract, _ = setting
    before = extract()(ROWS)
    flipped = replace(encoder.spec, preprocessing=replace(encoder.spec.preprocessing, channel_order="bgr"))
    assert not torch.equal(extract(Encoder(flipped, encoder.network))(ROWS), before)
    assert not torch.equal(extract(Encoder(encoder.spec))(ROWS), before)
    (root / "a/1.png").write_bytes((root / "b/1.png").read_bytes())
    assert (extract()(ROWS) != before).any(1).nonzero().tolist() == [[0]]


@pytest.mark.parametrize("fault", ["interrupted", "truncated", "flipped bit", "zeroed", "grown"])
def test_damage_is_repaired_and_an_interruption_resumed(setting, fault):
    *_, extract, decoded = setting
    entry = extract()
    whole, data = entry(ROWS), bytearray(entry.path.read_bytes())
    entry.path.unlink()
    data[-9] ^= 1
    damaged = {"flipped bit": data, "zeroed": bytes(len(data)), "grown": data + data}.get(
        fault, data[: len(data) // 2 + 3]
    )
    entry.path.with_suffix(".partial" if fault == "interrupted" else ".f32").write_bytes(damaged)
    decoded.clear()
    assert torch.equal(extract()(ROWS), whole)
    assert decoded[0] == (64 if fault == "interrupted" else 0)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_image_that_is_replaced_after_it_was_hashed_leaves_no_cache(setting, tmp_path, workers):
    root, _, extract, _ = setting
    corpus = load_corpus(DataSettings("folder", str(root)))
    (root / "c/9.png").write_bytes((root / "c/8.png").read_bytes())
    with pytest.raises(InputError, match=r"c/9.png was changed while the data was in use"):
        extract(workers=workers, corpus=corpus)
    assert not list(tmp_path.glob("cache/features/*/features*"))


def test_an_entry_in_the_released_layout_is_found_and_read(setting):
    root, encoder, extract, decoded = setting
    corpus, features = load_corpus(DataSettings("folder", str(root))), torch.randn(150, 128)
    rows = [struct.pack("<128f", *row) for row in features.tolist()]
    data = b"".join(row + struct.pack("<I", zlib.crc32(row, number)) for number, row in enumerate(rows, 1))
    samples.write(Path("cache/features", digest(1, corpus.fingerprint, fingerprint_of(encoder)), "features.f32"), data)
    assert torch.equal(extract()(ROWS), features)
    assert not decoded


def test_features_that_are_not_finite_name_their_image_and_are_not_kept(setting, monkeypatch):
    root, encoder, extract, _ = setting
    corpus, features = load_corpus(DataSettings("folder", str(root))), Extractor.features

    def broken_in_the_last_batch(self, pixels):
        return features(self, pixels).index_fill(0, torch.tensor([3]), 0 if len(pixels) == 64 else torch.inf)

    monkeypatch.setattr(Extractor, "features", broken_in_the_last_batch)
    with pytest.raises(InputError, match=re.escape(f"NaN or infinity for {corpus.name(131)}.")):
        extract()
    assert not list(entry_folder(corpus, encoder, torch.device("cpu")).glob("features*"))
    paths = sorted(root.glob("a/*.png"))[:5]
    with pytest.raises(InputError, match=re.escape(f"NaN or infinity for {paths[3]}.")):
        PhotoEncoder(encoder)(paths)


def test_listing_and_pruning(setting, cli, refused, tmp_path):
    folder = setting[2]().path.parent
    kept = samples.write(tmp_path / "cache/encoders/abc/encoder.pt", b"hours of work")
    assert "lenet at 8 px" in cli("cache").out
    cli("cache", "prune", "--older_than=1")
    with entry_lock(folder):
        assert "is being written" in cli("cache", "prune").err
    assert folder.exists()
    cli("cache", "prune")
    assert (folder.exists(), kept.exists()) == (False, True)
    assert "no features/zzz" in refused("cache", "prune", "features/zzz")
    cli("cache", "prune", "encoders/abc")
    assert not kept.exists()
