"""Downloads, against a server on this machine."""

import hashlib
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import samples
from huggingface_hub import constants
from torchvision.datasets import Omniglot

from hypmetric import InputError
from hypmetric.datamodules import discovery
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.standard import download

BODY = bytes(range(1, 251)) * 2000


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path.rpartition("/")[2])
        self.server.tokens.add(self.headers.get("Authorization"))
        self.send_response(404 if body is None else 200)
        for name, value in (("Content-Length", len(body or b"")), ("ETag", '"tag"'), ("X-Repo-Commit", "0" * 40)):
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        if self.server.busy:
            self.server.busy -= 1
            self.send_error(429)
            return
        body = self.server.files.get(self.path.rpartition("/")[2])
        if body is None:
            self.send_error(404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.server.ranges else 0
        self.server.starts.append(start)
        self.send_response(416 if start >= len(body) else 206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start : self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.cut, server.ranges = {}, [], None, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.tokens, server.busy = set(), 0
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # Between the client's tries.
        monkeypatch.setenv("HF_TOKEN", "made-up")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def remote(server):
    return download.Remote(server.url, "", "file", f"sha256:{hashlib.sha256(BODY).hexdigest()}")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_transfer_resumes(server, tmp_path, ranges):
    server.files["file"], server.cut, server.ranges = BODY, 300_000, ranges
    with pytest.raises(InputError, match="run again to resume"):
        download.download([remote(server)], tmp_path)
    assert not (tmp_path / "file").exists()
    server.cut = None
    download.download([remote(server)], tmp_path)
    assert (tmp_path / "file").read_bytes() == BODY
    assert (server.starts[1] > 200_000) == ranges


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"\n<!DOCTYPE html><title>Quota exceeded</title>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "Git LFS pointer"),
        (BODY[::-1], "wrong checksum"),
        (None, "HTTP 404"),
    ],
    ids=["html", "lfs", "checksum", "absent"],
)
def test_a_wrong_file_is_recognised_and_not_kept(server, tmp_path, body, cause):
    server.files["file"] = body
    with pytest.raises(InputError, match=cause):
        download.download([remote(server)], tmp_path)
    assert not list(tmp_path.rglob("file"))


def test_absent_cifar_is_downloaded_once(server, tmp_path, monkeypatch):
    samples.cifar(tmp_path / "hub", "cifar100", "parquet", samples.pictures(100, 2), samples.pictures(100, 1))
    server.files = {path.name: path.read_bytes() for path in sorted(tmp_path.glob("hub/*/*"), reverse=True)}
    pinned = download.remotes("cifar100")
    hashes = [hashlib.sha256(server.files[Path(file.path).name]).hexdigest() for file in pinned]
    with pytest.raises(InputError, match="wrong checksum"):  # These are not the published files.
        load_corpus(DataSettings("cifar100", str(tmp_path / "elsewhere"), download=True))
    assert not list(tmp_path.glob("elsewhere/*.parquet"))
    ours = [file._replace(checksum=f"sha256:{digest}") for file, digest in zip(pinned, hashes, strict=True)]
    monkeypatch.setattr(discovery, "remotes", lambda folder: ours)
    server.busy, server.starts = 1, []
    assert [len(load_corpus(DataSettings(name))) for name in ("cifar100", "cifar_fs")] == [300, 300]
    assert len(server.starts) == 2
    assert server.tokens == {"Bearer made-up"}


def test_the_hubs_offline_mode_is_obeyed(server, refused, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for _ in range(2):  # What the first attempt leaves behind must not pass for a download.
        assert "OfflineModeIsEnabled" in refused("run", "cifar100")
    assert not server.tokens


def test_imagenet_downloads_only_when_asked(server, refused):
    assert "--data.download true. ImageNet's terms apply" in refused("run", "mini_imagenet_1shot")
    assert "HTTP 404" in refused("run", "mini_imagenet_1shot", "--data.download=true")


def test_no_data_and_no_network(server, refused, tmp_path):
    server.shutdown()
    server.server_close()
    message = refused("run", "cifar100")
    assert "holds no data" in message
    assert "point data.root at a copy" in message
    assert not (tmp_path / "runs").exists()


def test_omniglot_is_put_in_place_only_when_both_halves_have_come(server, tiny_data, monkeypatch):
    halves = list(Omniglot.zips_md5)
    archives = {
        half: Path(shutil.make_archive(half, "zip", tiny_data / "omniglot", half)).read_bytes() for half in halves
    }
    published = [(remote.url, remote.checksum) for remote in download.remotes("omniglot")]
    assert published == [(f"{Omniglot.download_url_prefix}/{h}.zip", f"md5:{Omniglot.zips_md5[h]}") for h in halves]
    local = [download.Remote(server.url, "", f"{h}.zip", f"md5:{hashlib.md5(archives[h]).hexdigest()}") for h in halves]
    monkeypatch.setattr(discovery, "remotes", lambda folder: local)
    server.files = {f"{halves[0]}.zip": archives[halves[0]]}
    with pytest.raises(InputError, match=r"could not be downloaded .*404"):
        load_corpus(DataSettings("omniglot"))
    server.files[f"{halves[1]}.zip"] = archives[halves[1]]
    assert len(load_corpus(DataSettings("omniglot"))) == 1623 * 2 * 4
    server.files = {}
    assert len(load_corpus(DataSettings("omniglot"))) == 1623 * 2 * 4
