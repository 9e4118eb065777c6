import hashlib
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from torch.testing import assert_close
from torch.utils.data import TensorDataset

from hypmetric import InputError
from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.torch_datasets import read_datasets
from hypmetric.encoders import feature_cache
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.encoding import Extractor
from hypmetric.encoders.feature_cache import Extraction
from hypmetric.encoders.photos import PhotoEncoder
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.files import memos
from hypmetric.files.shards import Shards, as_keys, key_of
from hypmetric.files.storage import locked
from hypmetric.images import decoding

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
        return Extraction(corpus, encoder, torch.device("cpu"), workers).complete()

    monkeypatch.setattr(Corpus, "inputs", counting)
    return root, encoder, extract, decoded


def test_each_image_is_encoded_once_even_by_two_runs_at_once(setting):
    root, encoder, extract, decoded = setting
    corpus = load_corpus(DataSettings("folder", str(root)))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: extract(corpus=corpus), range(2))
    assert sorted(decoded) == ROWS.tolist()
    assert torch.equal(first(ROWS), second(ROWS))
    assert_close(first(ROWS), encoder(corpus.inputs(ROWS, encoder.spec.preprocessing)), atol=1e-5, rtol=1e-4)


def test_a_run_goes_past_a_block_that_another_holds_and_takes_it_over_when_that_one_dies(setting, monkeypatch):
    root, encoder, extract, decoded = setting
    corpus = load_corpus(DataSettings("folder", str(root)))
    other = feature_cache._Claims(Extraction(corpus, encoder, torch.device("cpu"), 0).features.shards)
    held, before_waiting = next(other.batches()), []
    monkeypatch.setattr(feature_cache.time, "sleep", lambda _: (before_waiting.extend(decoded), other.close()))
    extract()
    assert sorted(before_waiting) == sorted(set(ROWS) - set(held))
    assert sorted(decoded) == ROWS.tolist()


@pytest.mark.parametrize("is_large", [False, True])
def test_added_removed_and_renamed_images_cost_only_themselves(setting, monkeypatch, is_large):
    root, _, extract, decoded = setting
    monkeypatch.setattr(memos, "REHASH_LIMIT", 0 if is_large else 2**30)
    extract()
    new = samples.photos(Path("new"), ["a"], 3, seed=1).glob("a/*.png")
    for number, path in enumerate(sorted(new)):
        path.rename(root / "abc"[number] / "0 new.png")
    (root / "a/7.png").unlink()
    (root / "b/1.png").rename(root / "c/renamed.png")
    looked_at, hashed, load_image, file_hash = [], [], decoding.load_image, memos.file_hash
    monkeypatch.setattr(decoding, "load_image", lambda *given: looked_at.append(given[1].name) or load_image(*given))
    monkeypatch.setattr(memos, "file_hash", lambda path: hashed.append(path.name) or file_hash(path))
    decoded.clear()
    rows = np.arange(152)
    grown = extract()(rows)
    assert (len(decoded), sorted(looked_at)) == (3, ["0 new.png"] * 3 + ["renamed.png"] * is_large)
    assert len(hashed) == (0 if is_large else 152)
    shutil.rmtree("cache")
    assert torch.equal(extract()(rows), grown)  # What the cache held before makes no difference.


def test_the_hashes_of_large_data_follow_each_files_changes(monkeypatch):
    paths, read, file_hash = [samples.write(Path(name), name.encode()) for name in "abc"], [], memos.file_hash
    monkeypatch.setattr(memos, "REHASH_LIMIT", 0)
    memos.file_hashes(paths)
    samples.write(Path("new"), b"x").replace("b")
    monkeypatch.setattr(memos, "file_hash", lambda path: read.append(path.name) or file_hash(path))
    assert memos.file_hashes(paths) == [hashlib.sha256(text).hexdigest() for text in (b"a", b"x", b"c")]
    assert read == ["b"]


def test_a_hundredth_more_of_many_images_passes_at_most_three_hundredths_through_the_network():
    pixels = np.random.default_rng(0).integers(256, size=(20_200, 4, 4, 3), dtype=np.uint8)
    encoder, passed = build_encoder(EncoderSettings("identity", 4)), []
    encoder.network.register_forward_hook(lambda _, inputs, output: passed.append(len(output)))

    class Images:
        def __init__(self, rows):
            self.pixels = pixels[rows]

        def __len__(self):
            return len(self.pixels)

        def keys(self, rows):
            return as_keys(key_of(one.tobytes()) for one in self.pixels[rows])

        def inputs(self, rows, preprocessing):
            return torch.from_numpy(self.pixels[rows]).permute(0, 3, 1, 2)

    every = np.arange(len(pixels))
    Extraction(Images(every % 101 > 0), encoder, torch.device("cpu"), 0).complete()
    passed.clear()
    features = Extraction(Images(every), encoder, torch.device("cpu"), 0).complete()
    assert 200 <= sum(passed) <= 0.03 * 20_000
    assert torch.equal(features(every), encoder(Images(every).inputs(every, None)))


def test_a_dataset_of_the_users_is_cached_by_its_images_too(setting):
    *_, extract, decoded = setting
    images = torch.randint(256, (70, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    first = extract(corpus=read_datasets(TensorDataset(images[3:], torch.arange(67) % 2)))(np.arange(67))
    decoded.clear()
    assert torch.equal(extract(corpus=read_datasets(TensorDataset(images, torch.arange(70) % 2)))(ROWS[3:70]), first)
    assert decoded == [0, 1, 2]


def test_a_changed_image_encoder_or_preprocessing_gets_fresh_features(setting):
    root, encoder, extract, _ = setting
    before = extract()(ROWS)
    flipped = replace(encoder.spec, preprocessing=replace(encoder.spec.preprocessing, channel_order="bgr"))
    assert not torch.equal(extract(Encoder(flipped, encoder.network))(ROWS), before)
    assert not torch.equal(extract(Encoder(encoder.spec))(ROWS), before)
    (root / "a/1.png").write_bytes((root / "b/1.png").read_bytes())
    assert (extract()(ROWS) != before).any(1).nonzero().tolist() == [[0]]


@pytest.mark.parametrize(
    ("suffix", "damage", "lost"),
    [
        (".rows", lambda data: data[: len(data) // 2 + 3], 75),
        (".keys", lambda data: data[: len(data) // 2 + 3], 75),
        (".rows", lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], 1),
        (".keys", lambda data: data[16:32] + data[:16] + data[32:], 2),
        (".rows", lambda data: bytes(len(data)), 150),
        (".rows", lambda data: data + data, 0),
    ],
)
def test_damage_costs_only_the_rows_that_it_hits(setting, suffix, damage, lost):
    *_, extract, decoded = setting
    whole, (path,) = extract()(ROWS), Path("cache/features").glob(f"*/*{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    for expected in (lost, 0):
        decoded.clear()
        assert torch.equal(extract()(ROWS), whole)
        assert len(decoded) == expected


def test_reading_many_shards_keeps_no_file_open(tmp_path):
    keys = as_keys(key_of(b"%d" % number) for number in range(40))
    rows = np.arange(160, dtype=np.uint8).reshape(40, 4)
    for number in range(40):
        Shards(tmp_path, keys, 4).add(np.array([number]), rows[[number]])
    shards, order, open_files = Shards(tmp_path, keys, 4), np.arange(40)[::-1], len(list(Path("/dev/fd").iterdir()))
    assert np.array_equal(shards.read(order), rows[order])
    assert len(list(Path("/dev/fd").iterdir())) == open_files


@pytest.mark.parametrize("workers", [0, 1])
def test_an_image_that_is_replaced_after_it_was_hashed_is_not_cached(setting, workers):
    root, _, extract, _ = setting
    corpus = load_corpus(DataSettings("folder", str(root)))
    (root / "c/9.png").write_bytes((root / "c/8.png").read_bytes())
    with pytest.raises(InputError, match=r"c/9.png was changed while the data was in use"):
        extract(workers=workers, corpus=corpus)
    row = next(row for row in ROWS if corpus.name(row).endswith("c/9.png"))
    assert corpus.keys(ROWS)[[row]].tobytes() not in dict(samples.cached_rows())


def test_features_that_are_not_finite_name_their_image_and_are_not_kept(setting, monkeypatch):
    root, encoder, extract, _ = setting
    corpus, features = load_corpus(DataSettings("folder", str(root))), Extractor.features

    def broken_in_the_last_batch(self, pixels):
        return features(self, pixels).index_fill(0, torch.tensor([3]), 0 if len(pixels) == 64 else torch.inf)

    monkeypatch.setattr(Extractor, "features", broken_in_the_last_batch)
    with pytest.raises(InputError, match=re.escape(f"NaN or infinity for {corpus.name(131)}.")):
        extract()
    assert len(samples.cached_rows()) == 128
    paths = sorted(root.glob("a/*.png"))[:5]
    with pytest.raises(InputError, match=re.escape(f"NaN or infinity for {paths[3]}.")):
        PhotoEncoder(encoder)(paths)


def test_listing_and_pruning(setting, cli, refused, tmp_path):
    folder = setting[2]().shards.folder
    kept = samples.write(tmp_path / "cache/encoders/abc/encoder.pt", b"hours of work")
    assert "lenet at 8 px" in cli("cache").out
    cli("cache", "prune", "--older_than=1")
    with locked(folder / "a block.lock"):
        assert "is being written" in cli("cache", "prune").err
    assert folder.exists()
    cli("cache", "prune")
    assert (folder.exists(), kept.exists()) == (False, True)
    assert "no features/zzz" in refused("cache", "prune", "features/zzz")
    cli("cache", "prune", "encoders/abc")
    assert not kept.exists()
