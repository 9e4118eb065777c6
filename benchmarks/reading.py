"""How the time to read and sort a user's files grows with their number. No image is decoded."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from hypmetric.images.identity import photo_keys
from hypmetric.labelling.sorting import Sorting
from hypmetric.predictor.labelled import LabelledPhoto
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.readers.layouts import list_examples
from hypmetric.runtime.console import log

FEW, MANY, REPEATS = 2000, 20_000, 3


def _frames(root: Path, count: int) -> list[Path]:
    """Write files that all have one name, in ten class folders, and a manifest and a workbook of them."""
    import openpyxl

    paths = [root / "clips" / f"class{n % 10}" / f"clip{n}" / "frame.png" for n in range(count)]
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(["path", "label"])
    for number, path in enumerate(paths):
        flat = root / "classes" / f"class{number % 10}" / f"{number}.png"
        for file in (path, flat):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(str(number))
        sheet.append([flat.relative_to(root).as_posix(), flat.parent.name])
    book.save(root / "book.xlsx")
    rows = (f"D:/old/{path.relative_to(root).as_posix()},{path.parts[-3]}\n" for path in paths)
    (root / "moved.csv").write_text("path,label\n" + "".join(rows))
    return paths


def _sort(root: Path, paths: list[Path]) -> None:
    keys = photo_keys(paths)
    photos = [LabelledPhoto(path, key, ranking=[(0, 1.0)]) for path, key in zip(paths, keys, strict=True)]
    Sorting(Path(tempfile.mkdtemp(dir=root), "sorted"), photos, ["one"]).carry_out(link=True, classifiers=[])


CASES: dict[str, Callable[[Path, list[Path]], object]] = {
    "class folders": lambda root, _: list_examples(root / "classes", LayoutFlags()),
    "a workbook": lambda root, _: list_examples(root / "book.xlsx", LayoutFlags()),
    "a moved manifest of namesakes": lambda root, _: list_examples(root / "moved.csv", LayoutFlags()),
    "sorting namesakes": _sort,
}


def _seconds(case: Callable[[Path, list[Path]], object], root: Path, paths: list[Path]) -> float:
    started = time.perf_counter()
    case(root, paths)
    return time.perf_counter() - started


def measure() -> Iterator[str]:
    """Report the least of a few timings of each case at two sizes, and their ratio."""
    log.setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        sets = [(root := Path(scratch, str(count)), _frames(root, count)) for count in (FEW, MANY)]
        for name, case in CASES.items():
            few, many = (min(_seconds(case, root, paths) for _ in range(REPEATS)) for root, paths in sets)
            yield f"{f'{name}, {FEW:,} and {MANY:,}':<52}{few:8.2f} s{many:7.2f} s{many / few:6.1f}×"
