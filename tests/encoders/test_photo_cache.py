"""Loose photos are encoded once, whatever they are called."""

import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest
import samples
import torch
from torch.testing import assert_close

from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.encoding import Extractor
from hypmetric.encoders.fingerprint import fingerprint_of
from hypmetric.encoders.photos import PhotoEncoder
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.files.storage import cache_entry, digest, file_hash
from hypmetric.images import decoding
from hypmetric.images.decoding import load_image


@pytest.fixture
def encoded_counts(monkeypatch):
    counts, features = [], Extractor.features
    monkeypatch.setattr(
        Extractor, "features", lambda self, pixels: counts.append(len(pixels)) or features(self, pixels)
    )
    return counts


@pytest.fixture
def paths():
    return sorted(samples.photos(Path("photos"), ["a", "b"], 40).rglob("*.png"))


def network():
    torch.manual_seed(0)
    return build_encoder(EncoderSettings("lenet", 8, pretrained=False))


def test_only_new_contents_are_encoded(paths, encoded_counts):
    encoder = network()
    first = PhotoEncoder(encoder)(paths[:77]).features
    assert_close(first, encoder(encoder.spec.preprocessing.batch(map(load_image, paths[:77]))), atol=1e-5, rtol=1e-4)
    again = PhotoEncoder(network())([*paths, shutil.copy(paths[0], "renamed.png")]).features
    assert sum(encoded_counts) == 80
    assert torch.equal(again[[*range(77), -1]], first[[*range(77), 0]])
    PhotoEncoder(build_encoder(EncoderSettings("lenet", 8, pretrained=False)))(paths[:5])
    assert sum(encoded_counts) == 85


def test_work_before_an_interruption_is_kept(paths, encoded_counts, monkeypatch):
    def interrupted(self, pixels, features=Extractor.features):
        if encoded_counts:
            raise KeyboardInterrupt
        return features(self, pixels)

    with monkeypatch.context() as patch:
        patch.setattr(Extractor, "features", interrupted)
        with pytest.raises(KeyboardInterrupt):
            PhotoEncoder(network())(paths)
    PhotoEncoder(network())(paths)
    assert encoded_counts == [64, 16]


def test_a_damaged_cache_changes_no_result_and_is_listed_and_pruned(paths, cli):
    expected = PhotoEncoder(network())(paths).features
    (database,) = Path("cache/photos").glob("*/features.sqlite")
    database.write_bytes(b"no database" * 100)
    assert torch.equal(PhotoEncoder(network())(paths).features, expected)
    assert "lenet at 8 px on photos" in cli("cache").out
    cli("cache", "prune", "photos")
    assert not database.exists()


def test_only_a_damaged_row_is_encoded_again(paths, encoded_counts):
    expected = PhotoEncoder(network())(paths[:5]).features
    (database,) = Path("cache/photos").glob("*/features.sqlite")
    row = expected[2].numpy().tobytes()
    database.write_bytes(database.read_bytes().replace(row, row[::-1]))
    assert_close(PhotoEncoder(network())(paths[:5]).features, expected, atol=1e-5, rtol=1e-4)
    assert encoded_counts == [5, 1]


def test_the_released_table_is_never_misread(paths, encoded_counts):
    encoder, wrong = network(), torch.ones(128).numpy().tobytes()
    folder = cache_entry("photos", digest(1, fingerprint_of(encoder, tone_mapped=True)))
    with closing(sqlite3.connect(folder / "features.sqlite")) as database, database:
        database.execute("CREATE TABLE photos (key TEXT PRIMARY KEY, features, checksum, remarks)")
        database.execute("INSERT INTO photos VALUES (?, ?, ?, '')", (file_hash(paths[0]), wrong, zlib.crc32(wrong)))
    expected = encoder(encoder.spec.preprocessing.batch(paths[:1], load_image))
    for _ in range(2):
        assert_close(PhotoEncoder(encoder)(paths[:1]).features, expected, atol=1e-5, rtol=1e-4)
    assert encoded_counts == [1]
    assert list(folder.parent.iterdir()) == [folder]


def test_no_photos_and_unreadable_ones_keep_the_shape():
    encode = PhotoEncoder(network())
    assert encode([]).features.shape == (0, 128)
    missing = encode(["missing.png"])
    assert (missing.features.tolist(), missing.readable) == ([[0] * 128], [])


def test_a_photo_that_is_replaced_meanwhile_is_not_cached_under_its_old_content(paths, monkeypatch):
    old, encoder, read = paths[0].read_bytes(), network(), decoding.read_photo
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "read_photo", lambda path: read(Path(shutil.copy(paths[-1], path))))
        PhotoEncoder(encoder)(paths[:1])
    paths[0].write_bytes(old)
    expected = encoder(encoder.spec.preprocessing.batch([load_image(old)]))
    assert_close(PhotoEncoder(encoder)(paths[:1]).features, expected, atol=1e-5, rtol=1e-4)
