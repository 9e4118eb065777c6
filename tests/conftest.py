import csv
import io
import json
import logging
import os
import shutil
import socket
import sys
from pathlib import Path
from typing import NamedTuple

# Before PyTorch loads. The tests run two at a time and need no network.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", HF_HUB_OFFLINE="1", WANDB_MODE="disabled")
os.environ.update(WANDB_ERROR_REPORTING="false", HF_HUB_CACHE=str(Path(__file__).with_name("no downloaded models")))
for inherited in ("WANDB_API_KEY", "WANDB_SWEEP_ID"):
    os.environ.pop(inherited, None)

import pytest  # noqa: E402
import samples  # noqa: E402

from hypmetric.cli.main import main  # noqa: E402
from hypmetric.runtime.console import log  # noqa: E402

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
HYPMETRIC = str(Path(sys.executable).with_name("hypmetric"))

# Flags that make a run take about a second.
QUICK = [
    "--analysis=false",
    "--trainer.max_epochs=2",
    "--model.power=1",
    "--model.normalize=true",
    "--model.centre=true",
    "--model.whiten=0.2",
]
FEW = ["--data.train_episodes=4", "--data.val_episodes=6", "--data.test_episodes=9"]  # The same, for episodes.
PIXELS = ["digits", "--encoder.name=identity", "--encoder.size=8", "--pretrain.epochs=0", *QUICK]
CLASSIFICATION = [*PIXELS, "--model.controls=[hyperbolic,cosine]"]
EPISODES = [*PIXELS, "--task=episodic", *FEW, "--data.queries=5"]
FEATURES = ["folder", "--data.root=set.npz", *QUICK, "--model.controls=[cosine]"]
PLAIN = ["--encoder=identity", "--size=8"]  # For `classify`, `score` and `evaluate`.


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own folders, and can reach no other machine."""
    monkeypatch.setenv("HYPMETRIC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HYPMETRIC_DATA", str(tmp_path / "data"))
    for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home" / name))
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # The command calls `seed_everything`, which sets it.
    monkeypatch.chdir(tmp_path)
    resolve = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost", None), f"a test tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture
def cli(capsys):
    """Call the command's entry point, and check that it ends with the expected status."""

    def call(*arguments, status=0):
        capsys.readouterr()
        outcome = Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return call


@pytest.fixture
def refused(cli):
    """Call the command with bad input, and return its one message."""

    def call(*arguments):
        outcome = cli(*arguments, status=2)
        (message,) = [line for line in outcome.err.splitlines() if line.startswith("error: ")]
        assert outcome.err.endswith(message + "\n")
        assert not outcome.out
        return message

    return call


@pytest.fixture
def said(monkeypatch):
    """What the library tells the user."""
    text = io.StringIO()
    monkeypatch.setattr(log, "handlers", [logging.StreamHandler(text)])
    log.setLevel(logging.INFO)
    return text.getvalue


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """A folder for $HYPMETRIC_DATA with a few images of every class of every standard set."""
    return samples.write_standard_sets(tmp_path_factory.mktemp("standard"))


@pytest.fixture
def tiny_resnet(monkeypatch):
    """A tiny untrained network stands in for the download of timm's."""
    import torch

    from hypmetric.encoders.networks import published

    def network(name, options, pretrained=False, create=published.timm_network):
        torch.manual_seed(0)
        made = create("test_resnet", {}).eval()
        for module in made.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                torch.nn.init.ones_(module.weight)  # timm starts each block as its shortcut.
        return made

    monkeypatch.setattr(published, "timm_network", network)
    return network("", {})


@pytest.fixture
def tiny_networks(tiny_resnet):
    """The same for both networks of the default encoder. transformers finds a folder of the model's name first."""
    from transformers import Dinov2Config, Dinov2Model

    dino = Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=9, num_attention_heads=2, image_size=42)).eval()
    dino.save_pretrained("facebook/dinov2-small")
    processor = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "size": {"shortest_edge": 48}, "crop_size": 42}
    Path("facebook/dinov2-small/preprocessor_config.json").write_text(json.dumps(processor))
    return tiny_resnet, dino


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_tab(browser):
    """Opens an address in a new tab. The test fails on any script error, and on any request to another place."""
    context, trouble = browser.new_context(viewport={"width": 1280, "height": 800}), []
    context.set_default_timeout(20_000)

    def opened(address):
        page, own = context.new_page(), ("file:" if address.startswith("file:") else address, "data:", "blob:")
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
        page.goto(address)
        return page

    yield opened
    context.close()
    assert not trouble


@pytest.fixture
def real_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real sample images are not beside this checkout")
    return folder


def results_of(folder):
    return json.loads((Path(folder) / "results.json").read_text())


def figures_of(folder):
    """The part of a run's results that must repeat exactly."""
    return {key: value for key, value in results_of(folder).items() if key not in ("timings", "cost", "hardware")}


def rows(text):
    return list(csv.DictReader(text.removeprefix("\ufeff").splitlines()))


def table_of(path):
    return rows(Path(path).read_text(encoding="utf-8"))


def examples_of(path):
    """Each example of a saved classifier, by its path from that file's folder, with its label."""
    import torch

    support = torch.load(path)["support"]
    return dict(zip(support["paths"], support["labels"], strict=True))
