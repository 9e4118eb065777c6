"""Serving the page of ``hypmetric label`` to a test, and looking at what it has stored."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import Queue

import pytest

from hypmetric.cli.commands import label
from hypmetric.files.project import Project
from hypmetric.images.identity import photo_key

IS_SETTLED = """store.status.version == store.version && store.status.revision == store.revision
    && !store.status.fitting && !store.status.waiting"""


@contextmanager
def serving(*flags):
    """Runs the command in a thread, and gives its address. The first start names a quick encoder."""
    started, make = Queue(), label.server
    encoder = [] if Path("birds").exists() else ["--encoder=identity", "--size=8"]
    with pytest.MonkeyPatch.context() as patches, ThreadPoolExecutor(1) as pool:
        patches.setattr(label, "prepare_for_threads", lambda: None)
        patches.setattr(label, "server", lambda guard: started.put(server := make(guard)) or server)
        command = pool.submit(label.main, ["photos", "--project=birds", "--no-open", *encoder, *flags])
        server = started.get(timeout=60)
        try:
            while not server.started and not command.done():
                time.sleep(0.01)
            yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/{server.config.app.token}/"
        finally:
            server.should_exit = True
    command.result()


def on_disk():
    labels = Project(Path("birds")).decisions().labels
    return {
        path.relative_to("photos").as_posix(): labels[key]
        for path in Path("photos").glob("*/*")
        if (key := photo_key(path)) in labels
    }


def settle(page):
    """Wait until the page has the guesses for the decisions so far."""
    page.wait_for_function(f"() => {IS_SETTLED}")


def answer_dialog(page, button, text=None):
    page.locator("#cards, header").get_by_role("button", name=button, exact=True).click()
    if text is not None:
        page.locator("#question input").fill(text)
    page.locator("#question .primary").click()
