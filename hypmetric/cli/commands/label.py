"""``hypmetric label``: serving the page on which a folder of photos is labelled."""

import argparse
import socket
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from threading import Thread

from hypmetric.cli.classifier_request import add_encoder_flags, require_text_model
from hypmetric.cli.shared_flags import add_column_flags
from hypmetric.labelling.background import Background
from hypmetric.labelling.opening import open_project, photos_to_label, project_folder
from hypmetric.labelling.setup import Setup
from hypmetric.labelling.starting import start
from hypmetric.labelling.web.app import application
from hypmetric.labelling.web.server import LOOPBACK, Guard, listening, only_server, server
from hypmetric.readers.class_lists import described_classes
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.runtime import limits
from hypmetric.runtime.console import collected_warnings, log
from hypmetric.runtime.devices import choose_device
from hypmetric.runtime.process import load_timm_alone, prepare_for_threads, release_freed_memory


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    description = "Label a folder of photos on a page that asks about the most useful ones first."
    description += " The project remembers the encoder, the classes and the groups, so give only what is to change."
    parser = argparse.ArgumentParser("hypmetric label", description=description)
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a folder of photos, or several folders and images")
    add("--project", type=Path, metavar="DIR", help="where your decisions are kept; by default PATH.labels")
    examples = "class folders or a manifest whose labels the project takes over; repeatable"
    add("--support", type=Path, action="append", default=[], metavar="DIR", help=examples)
    add_column_flags(add)
    add_encoder_flags(add)
    add("--port", type=int, default=0, help="the port on this machine; by default any free one")
    add("--open", action=argparse.BooleanOptionalAction, default=True, help="open the page in a browser")
    parser.set_defaults(seed=None)  # The project remembers it.
    return parser.parse_intermixed_args(arguments)


def _serve(guard: Guard, listener: socket.socket, opens_browser: bool) -> None:
    address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    log.info("The page is at the address below. Every decision is saved at once. Press Ctrl+C to stop.")
    print(f"{address}/{guard.token}/", flush=True)
    if opens_browser:  # A browser in the terminal would not return until it is closed.
        Thread(target=webbrowser.open, args=[f"{address}/{guard.ticket}"], daemon=True).start()
    server(guard).run([listener])


def main(arguments: Sequence[str]) -> str:
    """Serve the page until the command is stopped."""
    options = _parse(arguments)
    limits.require_seed("--seed", options.seed or 0)
    limits.require_at_most("--size", options.size, limits.IMAGE_SIDE)
    require_text_model(options)
    with collected_warnings() as warnings, listening(options.port) as listener:
        device, paths = choose_device(options.device), photos_to_label(options.paths, options.project)
        described = described_classes(options.classes, options.encoding)
        given = Setup(options.encoder, options.size, options.fit, options.seed, described=described)
        given = given._replace(precision=options.precision)
        project = open_project(project_folder(options.paths, options.project))
        with only_server(project):
            log.info("Loading the encoder.")
            load_timm_alone()
            workspace = start(options.paths, paths, project, options.support, LayoutFlags.of(options), given, device)
            prepare_for_threads()
            with Background(workspace, release_freed_memory) as background:
                _serve(Guard(application(background, warnings)), listener, options.open)
    return ""
