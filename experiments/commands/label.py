"""``hypmetric label``: serving the page on which a folder of photos is labelled."""

import argparse
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from threading import Thread

from hypmetric.experiments.cli.classifier_request import add_encoder_flags, encoder_of_flags
from hypmetric.experiments.cli.shared_flags import add_column_flags
from hypmetric.experiments.pages.label_app import application
from hypmetric.experiments.pages.label_server import LOOPBACK, Guard, listening, only_server, server
from hypmetric.experiments.process import load_timm_alone, prepare_for_threads, release_freed_memory
from hypmetric.labelling.background import Background
from hypmetric.labelling.opening import open_project, photos_to_label, take_classes, take_examples
from hypmetric.labelling.workspace import Workspace
from hypmetric.readers.class_lists import described_classes
from hypmetric.readers.column_names import Wanted
from hypmetric.runtime import limits
from hypmetric.runtime.console import log
from hypmetric.runtime.devices import choose_device


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    description = "Label a folder of photos on a page that asks about the most useful ones first."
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
    return parser.parse_intermixed_args(arguments)


def main(arguments: Sequence[str]) -> str:
    """Serve the page until the command is stopped."""
    options = _parse(arguments)
    limits.require_seed("--seed", options.seed)
    limits.require_at_most("--size", options.size, limits.IMAGE_SIDE)
    device, paths = choose_device(options.device), photos_to_label(options.paths, options.project)
    described = described_classes(options.classes, options.encoding)
    with listening(options.port) as listener, only_server(project := open_project(options.paths, options.project)):
        take_examples(project, options.support, Wanted.of(options))
        log.info("Loading the encoder.")
        load_timm_alone()
        encoder = encoder_of_flags(options)
        named = take_classes(project, described)
        prepare_for_threads()
        workspace = Workspace(project, options.paths, paths, encoder, device, options.seed, named)
        with Background(workspace, release_freed_memory) as background:
            guard, address = Guard(application(background)), f"http://{LOOPBACK}:{listener.getsockname()[1]}"
            log.info("The page is at the address below. Every decision is saved at once. Press Ctrl+C to stop.")
            print(f"{address}/{guard.token}/", flush=True)
            if options.open:  # A browser in the terminal would not return until it is closed.
                Thread(target=webbrowser.open, args=[f"{address}/{guard.ticket}"], daemon=True).start()
            server(guard).run([listener])
    return ""
