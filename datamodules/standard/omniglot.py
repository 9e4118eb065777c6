"""Omniglot (Lake, Salakhutdinov and Tenenbaum 2015), where each quarter turn of a character is another class."""

from pathlib import Path

from PIL import Image

from hypmetric.datamodules.corpus import Collection, Found
from hypmetric.datamodules.sources import Files, Source
from hypmetric.datamodules.standard.benchmarks import TURNS, Benchmark, turned_class
from hypmetric.files.storage import digest
from hypmetric.images.folders import find_images, subfolders
from hypmetric.images.tone_mapping import USUAL, ToneMapping

HALVES = ("images_background", "images_evaluation")


class Turned(Source):
    """Each drawing under all the ``TURNS``, one after another."""

    def __init__(self, drawings: Files) -> None:
        super().__init__(drawings.origin, len(TURNS) * len(drawings), digest(drawings.fingerprint, TURNS))
        self.drawings = drawings
        self._last: tuple[object, Image.Image] | None = None  # Rows are mostly read in order, so this saves decoding.

    def image(self, row: int, at_least: int | None = None, tone_mapping: ToneMapping = USUAL) -> Image.Image:
        drawing, turn = divmod(row, len(TURNS))
        if self._last is None or self._last[0] != (drawing, at_least, tone_mapping):
            self._last = (drawing, at_least, tone_mapping), self.drawings.image(drawing, at_least, tone_mapping)
        return self._last[1].rotate(TURNS[turn], expand=True)

    def name(self, row: int) -> str:
        drawing, turn = divmod(row, len(TURNS))
        return f"{self.drawings.name(drawing)}#rot{TURNS[turn]:03d}"


def read_omniglot(folder: Path, benchmark: Benchmark, found: Found) -> None:
    """Read ``alphabet/character/`` folders under the two ``HALVES``. Vinyals' split takes classes from both."""
    halves = [inner if (inner := folder / half / half).is_dir() else folder / half for half in HALVES]
    alphabets = [alphabet for half in halves if half.is_dir() for alphabet in subfolders(half)]
    characters = {f"{alphabet.name}/{one.name}": one for alphabet in alphabets for one in subfolders(alphabet)}
    drawings = [(name, path) for name in sorted(characters) for path in find_images(characters[name])]
    if drawings:
        labels = [turned_class(name, degrees) for name, _ in drawings for degrees in TURNS]
        found.collections.append(Collection(Turned(Files([path for _, path in drawings])), labels))
