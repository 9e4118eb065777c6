"""Choosing, by their names, the files in a folder that may list its examples."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from hypmetric.errors import listing
from hypmetric.images.folders import subfolders
from hypmetric.readers import arrays
from hypmetric.readers.answers import written_by_classify
from hypmetric.readers.column_names import LayoutFlags, split_in, words
from hypmetric.readers.doubts import speaks_of
from hypmetric.readers.tables import TEXT, split_of_file, tables_in
from hypmetric.runtime.console import log

MANIFEST_NAMES = {"manifest", "metadata", "labels", "annotations"}


def _is_named_as_manifest(path: Path) -> bool:
    of_all_splits = path.suffix == ".json" and "split" in words(path.stem)  # As CoOp's are.
    has_usual_name = path.stem.lower() in MANIFEST_NAMES or path.name == "_classes.csv"
    return bool(split_of_file(path)) or has_usual_name or of_all_splits


def has_split_tables(root: Path) -> bool:
    """Return whether any split folder has a manifest at its top, which is read when that folder is."""
    files = (path for home in subfolders(root) if split_in(home.name) for path in tables_in(home))
    return any(path.suffix != ".txt" or _is_named_as_manifest(path) for path in files)


def _tables_apart(root: Path, images: Sequence[Path]) -> list[Path]:
    """Return the tables of the splits if they have a folder of their own, as FEAT's have in ``split/``."""
    homes = [home for home in subfolders(root) if home.name.lower() in ("split", "splits", "specs")]
    inside = [path for home in homes for path in tables_in(home) if split_of_file(path)]
    return inside if any(path.suffix == ".json" or speaks_of(path, images) for path in inside) else []


def candidate_tables(root: Path, images: Sequence[Path], homes: Collection[Path], flags: LayoutFlags) -> list[Path]:
    """Return the files that may list the examples of a folder, whose ``images`` lie in ``homes`` that may be classes.

    Files of features come first, where the folder has no images. Next come tables that are named as manifests are.
    Any other table counts only if the folder has no class folders, or if the user has named a column.
    """
    files = tables_in(root)
    files += [] if any(map(split_of_file, files)) else _tables_apart(root, images)
    files = [path for path in files if os.access(path, os.R_OK)]
    guesses = [path for path in files if path.suffix.lower() in TEXT and written_by_classify(path)]
    if guesses:
        log.warning("%s holds the answers of `classify`, and is not read. To use it, name it itself.", listing(guesses))
    of_arrays = [path for path in files if path.suffix.lower() in arrays.LOADERS and not arrays.is_label_file(path)]
    of_rows = [path for path in files if path.suffix.lower() not in arrays.LOADERS and path not in guesses]
    of_features = [] if images else of_arrays + [path for path in of_rows if path.suffix == ".parquet"]
    chosen = of_features or list(filter(_is_named_as_manifest, of_rows))
    in_classes = sum(not split_in(home.name) for home in homes) > 1
    if not chosen and (flags.names_columns or not in_classes):
        chosen = [path for path in of_rows if path.suffix not in (".txt", ".json")]
    of_splits = [path for path in chosen if split_of_file(path)]
    in_json = [path for path in of_splits if path.suffix == ".json"]
    # CloserLookFewShot makes its JSON from tables that stay beside it, and list the same images.
    twice = {"base", "novel"} <= {path.stem for path in in_json}
    return in_json if twice else of_splits or chosen
