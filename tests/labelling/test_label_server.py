"""The server of ``hypmetric label``, as a process of its own."""

import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
import samples
from conftest import HYPMETRIC, PLAIN

from hypmetric.files.project import Project
from hypmetric.images.identity import photo_key

pytestmark = pytest.mark.slow


def test_only_its_own_page_gets_in_and_a_kill_loses_nothing(refused, monkeypatch):
    samples.photos(Path("photos"), ["a", "b"], 15)
    samples.photos(Path("private"), ["a"], 1, seed=1)
    browser = samples.write(Path("browser").absolute(), b'#!/bin/sh\necho "$1" > opened.tmp; mv opened.tmp opened\n')
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))
    web = requests.Session()
    web.trust_env = False
    with subprocess.Popen([HYPMETRIC, "label", "photos", *PLAIN], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            _, host, token, *_ = parts = urlsplit(address)
            while web.get(f"{address}status").json()["waiting"] or not Path("opened").exists():
                time.sleep(0.05)

            ticket = Path("opened").read_text().strip()
            assert token.strip("/") not in ticket
            assert web.get(ticket).url == address
            assert web.get(ticket).status_code == 403
            assert parts.hostname == "127.0.0.1"
            keys = [photo["key"] for photo in web.get(f"{address}photos").json()["photos"]]
            decision = {"version": 0, "labels": [[keys[0], "a"]]}
            for start, headers in (
                (f"http://{host}/", {}),
                (f"http://{host}{token[:-2]}/", {}),
                (f"http://{host}/é/", {}),
                (address, {"Host": f"photos.example:{parts.port}"}),
                (address, {"Origin": "http://photos.example"}),
                (address, {"Origin": "http://127.0.0.1:1"}),
                (address, {"Origin": "null"}),
            ):
                assert web.get(f"{start}picture/{keys[0]}", headers=headers).status_code == 403
                assert web.post(f"{start}act/label", json=decision, headers=headers).status_code == 403

            assert web.get(f"{address}picture/{keys[0]}?full").headers["content-type"] == "image/png"
            private, replaced = photo_key(Path("private/a/1.png")), photo_key(Path("photos/a/1.png"))
            Path("private/a/1.png").replace("photos/a/1.png")
            for name in (private, replaced, "..%2Fphotos%2Fa%2F2.png", "2.png"):
                assert web.get(f"{address}picture/{name}").status_code == 404
            for body, status in (({}, 400), (decision | {"labels": 3}, 400), (decision | {"version": 7}, 409)):
                assert web.post(f"{address}act/label", json=body).status_code == status
            assert web.post(f"{address}act/label", json=decision | {"labels": [[private, "a"]]}).status_code == 409

            assert "Another `hypmetric label` is serving" in refused("label", "photos", *PLAIN)
            for version, key in enumerate(keys):
                web.post(
                    f"{address}act/label", json={"version": version, "labels": [[key, "ab"[version % 2]]]}
                ).raise_for_status()
        finally:
            server.send_signal(signal.SIGKILL)
    assert Project(Path("photos.labels")).decisions().labels == {key: "ab"[n % 2] for n, key in enumerate(keys)}

    command = [HYPMETRIC, "label", "photos", *PLAIN, "--no-open", f"--port={parts.port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            again = server.stdout.readline().strip()
            assert web.get(address).status_code == 403
            assert len(web.post(f"{again}act/undo", json={"version": 30}).json()["labels"]) == 29
        finally:
            server.send_signal(signal.SIGINT)
        assert server.communicate()[1].endswith("Stopped. Run the same command again to resume.\n")


def test_a_port_in_use_is_refused_before_a_project_is_made(refused):
    samples.photos(Path("photos"), ["a"], 1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in refused("label", "photos", f"--port={taken.getsockname()[1]}")
    assert not Path("photos.labels").exists()
