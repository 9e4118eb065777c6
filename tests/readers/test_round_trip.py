"""A table that our CSV writer wrote reads back with the same files and labels."""

import tempfile
from pathlib import Path

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from hypmetric.files.spreadsheet import cell_text, csv_file, csv_text
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.readers.layouts import list_examples

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])

# Cells are read without the white space around them, so names neither start nor end with any.
SYMBOLS = "aB1é猫 \"'\\=+-@%._"
WITH_SEPARATORS, WITH_BREAKS = SYMBOLS + ",;|\t", SYMBOLS + "\r\n"  # A cell with both is taken for an open quote.
texts = st.one_of(st.text(alphabet, max_size=6) for alphabet in (WITH_SEPARATORS, WITH_BREAKS)).map(str.strip)
labels = texts.filter(lambda text: text not in ("", "-1"))  # Both can stand for no label.


@settings(seeded, max_examples=200)
@given(st.dictionaries(texts, labels, min_size=1, max_size=4))
@example({"a\rb": "c\rd", "a\nb": "c\r\nd"})
@example({"a\\b": "c\\d"})
@example({"'=a": "'=b", "=a": "=b"})
def test_paths_and_labels_read_back(rows):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        files = {Path(folder, f"{stem}.png"): label for stem, label in rows.items()}
        for path in files:
            path.touch()
        table = Path(folder, "table.csv")
        table.write_bytes(csv_file([("path", "label"), *((p.name, label) for p, label in files.items())]).encode())
        found = list_examples(table, LayoutFlags())
    assert [(example.file.path, example.file.label) for example in found.examples] == list(files.items())


@seeded
@given(st.text("'=+-@ 1a", min_size=1, max_size=5))
def test_the_guard_against_formulas_is_undone_exactly(text):
    cell = csv_text([[text]]).removesuffix("\n")
    assert cell_text(cell) == text
    assert not cell.lstrip().startswith(("=", "@"))
