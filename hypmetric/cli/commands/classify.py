"""``hypmetric classify``: labelling photos from a few examples of each class."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hypmetric.cli.classifier_request import Request, add_classifier_flags, classifier_identity
from hypmetric.errors import require
from hypmetric.files import destinations
from hypmetric.files.outputs import write_output
from hypmetric.files.paths import is_folder
from hypmetric.files.spreadsheet import csv_file, csv_text
from hypmetric.labelling.sorting import Sorting, require_same_sorting, without_sorted
from hypmetric.labelling.web.review import write_review
from hypmetric.predictor import gathering
from hypmetric.predictor.labelled import RANKED, guess, table, with_given_labels
from hypmetric.predictor.messages import announce, announce_examples
from hypmetric.predictor.predictor import Predictor
from hypmetric.runtime.console import log

_PATHS_FIRST = "Name the images or folders to classify, and put them before --classes."


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the flags, and refuse those that contradict each other."""
    description = "Label photos from a few examples of each class, or from the classes' names."
    parser = argparse.ArgumentParser("hypmetric classify", description=description)
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="images, or folders of them")
    add("--model", type=Path, metavar="FILE", help="a saved classifier, or a run whose head to use")
    add_classifier_flags(parser)
    add = parser.add_argument_group("what to write").add_argument
    add("--top_k", type=int, default=1, help="how many classes to give for each image")
    add("--output", type=Path, metavar="FILE.csv", help="write the table here, not to standard output")
    add("--review", type=Path, metavar="FILE.html", help="a page on which to check and correct the labels")
    add("--sort", type=Path, metavar="DIR", help="copy each photo into a folder of its label")
    add("--link", action="store_true", help="with --sort, make symbolic links in the place of copies")
    add("--save", type=Path, metavar="FILE", help="keep the classifier, for --model or for export")
    options = parser.parse_intermixed_args(arguments)
    require(options.top_k >= 1, "--top_k must be at least 1.")
    only_saves = options.save and not (options.review or options.sort)
    # `--classes` takes all the words after it. Only the last of them being a folder shows that one was meant as a path.
    folders = [is_folder(Path(name)) for name in options.classes]
    require(bool(options.paths) or folders[-2:] != [False, True], _PATHS_FIRST)
    require(
        bool(options.paths or only_saves),
        _PATHS_FIRST if options.classes else "Name the images or folders to classify.",
    )
    require(bool(options.sort) or not options.link, "--link says how to sort. Give --sort DIR too.")
    return options


def _check_targets(options: argparse.Namespace, request: Request, paths: list[Path]) -> None:
    """Refuse, before any work, an output that cannot be written or that would overwrite an input."""
    files, model = {"--output": options.output, "--review": options.review}, request.model_file
    destinations.require_safe_files(files, model, model)
    # A saved classifier may be written back over itself, as long as it keeps its classes. A checkpoint holds more.
    updated = not options.support and options.save and options.save.suffix != ".ckpt"
    protected = [*request.input_files(), *paths, *([] if updated else model)]
    destinations.require_safe_files({"--save": options.save} | files, protected, model)
    if options.sort:
        written = [path.resolve() for path in (options.save, *files.values()) if path]
        require(options.sort.resolve() not in written, f"{options.sort} is to be a file too. Give --sort another name.")
        for root in (*options.support, *options.add):
            inside = root.is_dir() and options.sort.resolve().is_relative_to(root.resolve())
            require(not inside, f"{options.sort} lies in {root}, where guesses would become examples. Sort elsewhere.")
        destinations.require_writable_folder("--sort", options.sort)
        destinations.require_outside_results(options.sort / "report.html", "--sort", model)


def _save(predictor: Predictor, options: argparse.Namespace) -> None:
    if options.save:
        predictor.save(options.save)
        log.info("Saved the classifier as %s", options.save)
    elif options.add or (options.model and options.classes):
        log.info("%s is unchanged. Give --save to keep what was added.", options.model)


def main(arguments: Sequence[str]) -> str:
    """Label the photos and write the outputs. Return the table, or where it was written if ``--output`` is given."""
    options = _parse(arguments)
    paths = gathering.loose_photos(options.paths, "to label")
    paths = without_sorted(paths, options.sort) if options.sort else paths
    request = Request(options)
    _check_targets(options, request, paths)
    if options.sort:
        identity = request.identity()
        require_same_sorting(options.sort, paths, identity)

    predictor = request.build(paths)
    announce(predictor)
    if not options.sort:  # With --sort, saving waits, since a sorting that is refused must leave nothing written.
        _save(predictor, options)
    if not paths:
        return ""

    encoded = gathering.encode(request.encoder, paths, "queries")
    guesses = guess(predictor, paths, encoded, max(options.top_k, RANKED))
    photos = with_given_labels(predictor, guesses)
    announce_examples(photos)
    rows = list(table(photos, predictor.classes, predictor.tree, predictor.policy, options.top_k))
    if options.sort:
        sorting = Sorting(options.sort, photos, predictor.classes)
        _save(predictor, options)
        as_saved = [classifier_identity([options.save], [], [])] if options.save else []
        log.info("%s", sorting.carry_out(options.link, [identity, *as_saved]))
    if options.output:
        write_output(options.output, csv_file(rows))
    if options.review:
        withdrawn = gathering.withdrawn_from(request.sources, predictor.support)
        write_review(options.review, predictor, guesses, encoded.features, withdrawn, listed=bool(options.support))
        flag = "--add" if options.model and not options.support else "--support"
        if options.classes:
            flag += ", with --classes again"
        log.info("Open %s to check the labels, and give the manifest that it saves to %s.", options.review, flag)
    if options.support and not options.unlabelled:
        log.info("With few examples, learning from the photos themselves adds accuracy: give them as --unlabelled too.")
    return f"Wrote {len(paths)} rows to {options.output}" if options.output else csv_text(rows).removesuffix("\n")
